"""Finds, creates and measures the outbox table of each of the app's engines."""

from typing import NamedTuple, TextIO
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, exc
from sqlalchemy.schema import CreateTable

from jobkit.core.app_state import AppState
from jobkit.errors import StoreError
from jobkit.orm.connections import is_in_memory
from jobkit.orm.session import AppSession, is_same_engine
from jobkit.store import migrations
from jobkit.store.default_schema import use_default_schema
from jobkit.store.outbox import OutboxTable
from jobkit.store.schema import outbox
from jobkit.utils.logging import logger
from jobkit.utils.text import describe_driver_error

_tables: WeakKeyDictionary[AppSession, dict[str, OutboxTable]] = WeakKeyDictionary()


class OutboxBacklog(NamedTuple):
    """What has committed and is not known to be sent. `oldest_age` is in seconds."""

    entry_count: int
    job_count: int
    oldest_age: float | None


def get_outbox_tables(app_state: AppState) -> dict[str, OutboxTable]:
    """By bind key, with "" for the default engine. No worker can reach a database in memory."""
    session = app_state.session
    if (tables := _tables.get(session)) is None:
        tables = _tables[session] = {
            key or "": OutboxTable(engine.engine, key or "")
            for key, engine in sorted(session.engines.items(), key=lambda item: item[0] or "")
            if not is_in_memory(engine.engine.url)
        }
    return tables


def get_outbox_backlog(app_state: AppState) -> OutboxBacklog:
    """Sum the entries of all adapters, in each of the app's databases that is available."""
    entry_count, job_count, ages = 0, 0, []
    for table in get_outbox_tables(app_state).values():
        try:
            if not table.exists():
                continue
            table_entry_count, table_job_count, oldest = table.measure_backlog()
        except StoreError as error:
            logger.warning("%s", error)
            continue
        entry_count += table_entry_count
        job_count += table_job_count
        if oldest is not None:
            ages.append(max(app_state.now() - oldest, 0))
    return OutboxBacklog(entry_count, job_count, max(ages, default=None))


def create_outbox_table(connection: Connection) -> None:
    with use_default_schema(connection) as default_connection:
        outbox.create(default_connection, checkfirst=True)


def create_outbox_tables(app_state: AppState) -> None:
    """Create the table in each engine. An extra bind may be read-only, so its error is logged."""
    for table in get_outbox_tables(app_state).values():
        try:
            _create_in_engine(table.engine)
        except exc.DBAPIError as error:
            message = f"Cannot create {outbox.name} in {table}: {describe_driver_error(error)}."
            if not table.bind_key:
                raise StoreError(message) from error
            logger.warning(
                "%s A transaction that writes to the bind %r cannot enqueue jobs.",
                message,
                table.bind_key,
            )


def write_outbox_sql(app_state: AppState, queue_engine: Engine, output: TextIO) -> None:
    """Print the DDL for each of the app's other databases, as comments in the queue's script."""
    for table in get_outbox_tables(app_state).values():
        if not is_same_engine(table.engine, queue_engine):
            ddl = CreateTable(outbox, if_not_exists=True).compile(table.engine)
            script = f"Run this in {table}:\n{str(ddl).strip()};"
            output.write("".join(f"-- {line}\n" for line in script.splitlines()) + "\n")


def _create_in_engine(engine: Engine) -> None:
    migrations.create_parent_directory(engine.url)
    with engine.begin() as connection:
        create_outbox_table(connection)
