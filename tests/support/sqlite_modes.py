"""The sample app in each of SQLite's transaction modes."""

from sqlalchemy import event

from tests.sample import db

SQLITE_MODES = ("legacy", "autocommit=False", "BEGIN", "BEGIN IMMEDIATE")


def open_environment(make_environment, database, **config):
    """`database` is one of `SQLITE_MODES`, or an argument for `make_environment`."""
    if database not in SQLITE_MODES:
        return make_environment(database, **config)
    if database == "autocommit=False":
        config["SQLALCHEMY_ENGINE_OPTIONS"] = {"connect_args": {"autocommit": False}}
    environment = make_environment("sqlite", **config)
    if database.startswith("BEGIN"):  # The recipe in SQLAlchemy's documentation.
        db.engine.dispose()
        event.listen(db.engine, "connect", lambda raw, _: setattr(raw, "isolation_level", None))
        event.listen(db.engine, "begin", lambda connection: connection.exec_driver_sql(database))
    return environment
