"""Reads and changes the driver-level transaction of one of the app's connections."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from sqlalchemy import URL, Connection, event
from sqlalchemy.pool import ConnectionPoolEntry

# libpq's transaction statuses, as psycopg and psycopg2 report them.
_PQTRANS_INTRANS, _PQTRANS_INERROR = 2, 3
_RESTORE_KEY = "jobkit.restore_autocommit"


def is_in_memory(url: URL) -> bool:
    return url.get_backend_name() == "sqlite" and (
        url.database in (None, "", ":memory:", "file::memory:") or url.query.get("mode") == "memory"
    )


def is_autocommit(connection: Connection) -> bool:
    """Whether a statement that is executed now commits by itself."""
    driver: Any = connection.connection.dbapi_connection
    if isinstance(driver, sqlite3.Connection):
        begins_implicitly = driver.autocommit is not True and driver.isolation_level is not None
        return not (driver.in_transaction or begins_implicitly)
    try:
        return connection.dialect.detect_autocommit_setting(driver)
    except NotImplementedError:
        return connection.get_execution_options().get("isolation_level") == "AUTOCOMMIT"


def disable_autocommit(connection: Connection) -> None:
    """Make `connection` transactional until it returns to its pool."""
    if not is_autocommit(connection):
        return
    driver: Any = connection.connection.dbapi_connection
    if isinstance(driver, sqlite3.Connection) and driver.autocommit is True:
        connection.info[_RESTORE_KEY] = partial(setattr, driver, "autocommit", True)
        driver.autocommit = False
    else:
        # `execution_options` cannot change the level of a connection that a session holds.
        set_level = partial(connection.dialect.set_isolation_level, driver)
        connection.info[_RESTORE_KEY] = partial(set_level, "AUTOCOMMIT")
        set_level(connection.default_isolation_level or "READ COMMITTED")
    if not event.contains(connection.engine.pool, "reset", _restore_autocommit):
        event.listen(connection.engine.pool, "reset", _restore_autocommit)


def _restore_autocommit(driver: Any, entry: ConnectionPoolEntry | None, _state: object) -> None:
    if entry and (restore := entry.info.pop(_RESTORE_KEY, None)):
        driver.rollback()
        restore()


def is_aborted(connection: Connection) -> bool:
    """Whether PostgreSQL will execute COMMIT as ROLLBACK, after an error that the app caught."""
    return _get_libpq_status(connection) == _PQTRANS_INERROR


def _get_libpq_status(connection: Connection) -> int | None:
    if connection.dialect.name != "postgresql" or connection.invalidated:
        return None
    info = getattr(connection.connection.driver_connection, "info", None)
    return getattr(info, "transaction_status", None)


def get_change_count(connection: Connection) -> int:
    """The number of rows that a SQLite connection has changed. It is 0 for other databases."""
    return getattr(connection.connection.driver_connection, "total_changes", 0)


def has_database_writes(
    connection: Connection, initial_change_count: int, counts_lock: bool
) -> bool:
    """Ask the database, which also knows of writes by stored functions or through the driver.

    With `counts_lock`, a transaction counts that sqlite3 would have begun only for a write.
    """
    if driver := get_sqlite_transaction(connection):
        is_locked = counts_lock and not begins_before_reads(connection)
        return is_locked or driver.total_changes != initial_change_count
    if _get_libpq_status(connection) == _PQTRANS_INTRANS:
        error_class = connection.dialect.loaded_dbapi.Error
        with suppress(error_class), closing(connection.connection.cursor()) as cursor:
            cursor.execute("SELECT 1 WHERE txid_current_if_assigned() IS NOT NULL")
            return bool(cursor.fetchall())
    return False


def get_sqlite_transaction(connection: Connection) -> sqlite3.Connection | None:
    """The driver's connection, if it is SQLite and in a transaction."""
    if connection.dialect.name != "sqlite" or connection.invalidated:
        return None
    driver = connection.connection.driver_connection
    return driver if isinstance(driver, sqlite3.Connection) and driver.in_transaction else None


def begins_before_reads(connection: Connection) -> bool:
    """Whether a SQLite connection reads in a snapshot, which any other commit invalidates."""
    driver = get_sqlite_transaction(connection)
    return driver is not None and (
        driver.autocommit != sqlite3.LEGACY_TRANSACTION_CONTROL or driver.isolation_level is None
    )


def begin_sqlite_write(connection: Connection) -> None:
    """Take the write lock now. Python's sqlite3 sends BEGIN only before a change."""
    driver = connection.connection.driver_connection
    if not isinstance(driver, sqlite3.Connection) or driver.autocommit is True:
        return
    if not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def restart_with_write_lock(connection: Connection) -> None:
    """Replace a SQLite transaction that has only read with one that holds the write lock."""
    with suspend_sqlite_transaction(connection):
        connection.exec_driver_sql("BEGIN IMMEDIATE")


@contextmanager
def suspend_sqlite_transaction(connection: Connection) -> Iterator[None]:
    """End a SQLite transaction that has only read, and begin it again after the block."""
    driver: Any = connection.connection.driver_connection
    connection.exec_driver_sql("COMMIT")
    try:
        yield
    finally:
        if not driver.in_transaction:
            if driver.autocommit is False:
                driver.execute("BEGIN")
            else:  # The app's listener sends its own form of BEGIN.
                connection.dispatch.begin(connection)
