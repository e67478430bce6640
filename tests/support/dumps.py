"""Loads a SQLite dump of a stored format into any database."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import MetaData, insert, text

from jobkit.store import migrations, processes
from tests.sample import db

_DIRECTORY = Path(__file__).parents[1] / "formats"


def restore_dump(environment, version):
    """Replace the tables with the dump's, upgrade them, and set the clock to the dump's time."""
    dump = (_DIRECTORY / f"version_{version}.sql").read_text()
    if environment.url.startswith("sqlite"):
        db.drop_all()
        with closing(sqlite3.connect(db.engine.url.database)) as connection:
            connection.executescript(dump)
    else:
        with db.engine.begin() as connection, closing(sqlite3.connect(":memory:")) as source:
            source.executescript(dump)
            source.row_factory = sqlite3.Row
            [(revision,)] = source.execute("SELECT version_num FROM jobkit_version")
            migrations.downgrade_tables(connection, revision)
            _copy_rows(source, connection)
    environment.run_cli("db", "upgrade")
    app_state = environment.app_state
    (worker,) = processes.find_processes(app_state.adapter.store)
    app_state.clock_offset = worker.started_at + 10 - app_state.now()
    return worker


def _copy_rows(source, connection):
    tables = MetaData()
    tables.reflect(connection)
    for name, table in tables.tables.items():
        rows = [dict(row) for row in source.execute(f"SELECT * FROM {name}")]
        if rows and name != "jobkit_version":
            connection.execute(insert(table), rows)
            if connection.dialect.name == "postgresql" and table.autoincrement_column is not None:
                connection.execute(
                    text(f"SELECT setval(pg_get_serial_sequence('{name}', 'id'), 100)")
                )
