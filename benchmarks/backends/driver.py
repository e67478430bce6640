"""One durable INSERT on the database driver: the lower bound on the cost of an enqueue.

It has no worker, so it provides only `install` and `enqueue_each`.
"""

from sqlalchemy import Column, Integer, MetaData, Table, Text, create_engine

from benchmarks.environment import IS_SQLITE, URL

INSERT = f"INSERT INTO jobs (payload) VALUES ({'?' if IS_SQLITE else '%s'})"

_engine = create_engine(URL, isolation_level="AUTOCOMMIT")
_connection = _engine.raw_connection()
_cursor = _connection.cursor()


def install() -> None:
    if IS_SQLITE:
        _cursor.execute("PRAGMA journal_mode = WAL")
        _cursor.execute("PRAGMA synchronous = FULL")
    columns = Column("id", Integer, primary_key=True), Column("payload", Text)
    Table("jobs", MetaData(), *columns).create(_engine)


def enqueue_each(slots: range) -> None:
    for slot in slots:
        _cursor.execute(INSERT, (f"[{slot}]",))
