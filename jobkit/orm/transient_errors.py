"""Distinguishes an unavailable or busy database from a statement that can never succeed."""

import sqlite3

from sqlalchemy import exc

from jobkit.errors import SchemaError, StoreError, get_cause_chain

_READ_ONLY_CODES = {"25006", 1290, 1792, 1836}  # PostgreSQL's SQLSTATE, and MySQL's numbers.
_TRANSIENT_SQLSTATES = (
    "08",  # The connection is lost.
    *("40001", "40P01", "55P03"),  # A serialization failure, a deadlock or `lock_timeout`.
    *("53100", "53200", "53300", "58030"),  # No disk space, memory or connections; an I/O error.
    "57P",  # The server is shutting down.
)
_TRANSIENT_MYSQL_CODES = {
    *(2002, 2003, 2006, 2013, 4031),  # The connection is lost.
    *(1020, 1205, 1213, 3572),  # A conflict, a lock timeout, a deadlock or NOWAIT.
    *(1021, 1114, 1041, 1040, 1203, 1226),  # No disk space, memory or connections.
    *(1047, 1053, 1927),  # The server is not ready, or is shutting down.
}
_TRANSIENT_SQLITE_NAMES = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")


def is_transient_error(error: BaseException | None) -> bool:
    """Whether the same work is likely to succeed later."""
    for cause in get_cause_chain(error):
        if isinstance(cause, StoreError | exc.TimeoutError):
            return not (isinstance(cause, SchemaError) or is_data_error(cause))
        if isinstance(cause, exc.DBAPIError):
            return cause.connection_invalidated or _is_transient_driver_error(cause)
    return False


def is_read_only_error(error: BaseException | None) -> bool:
    """Whether the server rejected a write, as a former primary does after a failover."""
    return any(
        get_error_code(cause) in _READ_ONLY_CODES
        for cause in get_cause_chain(error)
        if _is_instance_named(cause, "DatabaseError")
    )


def is_data_error(error: BaseException) -> bool:
    """Whether the database or its driver rejected a value."""
    cause = error.__cause__ if isinstance(error, StoreError) else error
    return isinstance(cause, UnicodeEncodeError | OverflowError) or (
        _is_instance_named(cause, "DataError") or _is_instance_named(cause, "IntegrityError")
    )


def is_conflict_error(error: StoreError) -> bool:
    return _is_instance_named(error.__cause__, "IntegrityError")


def _is_instance_named(error: BaseException | None, class_name: str) -> bool:
    """Each driver, and SQLAlchemy, defines its own classes with the names of PEP 249."""
    return any(cls.__name__ == class_name for cls in type(error).__mro__)


def get_error_code(error: BaseException) -> int | str | None:
    if error.args and isinstance(error.args[0], int):
        return error.args[0]
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def _is_transient_driver_error(error: exc.DBAPIError) -> bool:
    if isinstance(error.orig, sqlite3.Error):
        return getattr(error.orig, "sqlite_errorname", "").startswith(_TRANSIENT_SQLITE_NAMES)
    match code := get_error_code(error.orig or error):
        case int():
            return code in _TRANSIENT_MYSQL_CODES or code in _READ_ONLY_CODES
        case str():
            return code.startswith(_TRANSIENT_SQLSTATES) or code in _READ_ONLY_CODES
    return isinstance(error, exc.OperationalError)  # A refused connection has no SQLSTATE.
