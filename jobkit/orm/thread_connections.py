"""Cancels the statements of a blocked thread, and releases its locks, from another thread."""

import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache, wraps
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, StaticPool, exc

from jobkit.utils.greenlets import find_scope
from jobkit.utils.logging import logger

_CANCEL_TIMEOUT = 5.0

_thread_ids: WeakKeyDictionary[Connection, int] = WeakKeyDictionary()


@cache
def track_connections() -> None:
    """Record the thread that opens each `Connection`. An async job counts as its scope's id."""
    connect = Engine.connect

    # Not the `engine_connect` event, which would make each statement dispatch events too.
    @wraps(connect)
    def connect_and_record(engine: Engine) -> Connection:
        connection, scope = connect(engine), find_scope()
        _thread_ids[connection] = id(scope) if scope else threading.get_ident()
        return connection

    Engine.connect = connect_and_record  # type: ignore[assignment,method-assign]


def find_open_connections(thread_id: int | None) -> list[Connection]:
    connections = (reference() for reference in _thread_ids.keyrefs())
    return [
        connection
        for connection in connections
        if connection is not None
        and _thread_ids.get(connection) == thread_id
        and not (connection.closed or connection.invalidated)
        and not isinstance(connection.engine.pool, StaticPool)  # All threads share that one.
    ]


def find_calls_in_progress() -> dict[object, Connection]:
    """Return each `Connection` on which a thread is inside a call, by the frame of that call."""
    calls: dict[object, Connection] = {}
    for thread_id, top_frame in sys._current_frames().items():
        connections = find_open_connections(thread_id)
        frame: FrameType | None = top_frame
        while connections and frame:
            is_method = frame.f_code.co_qualname.startswith("Connection.")
            if is_method and (connection := frame.f_locals.get("self")) in connections:
                calls[frame] = connection
            frame = frame.f_back
    return calls


class ThreadConnections:
    """The connections that a thread has open. None is reused, so no other job is affected."""

    def __init__(self, thread_id: int | None, dialect_name: str | None = None) -> None:
        self._entries: list[tuple[Engine, Any, Any]] = []
        for connection in find_open_connections(thread_id):
            if dialect_name in (None, connection.dialect.name) and not connection.dialect.is_async:
                with suppress(exc.ResourceClosedError):
                    pooled = connection.connection
                    driver = pooled.driver_connection
                    pooled.invalidate(soft=True)
                    if pooled.is_valid:
                        self._entries.append((connection.engine, pooled, driver))

    def __bool__(self) -> bool:
        return bool(self._entries)

    def cancel_statements(self) -> None:
        """Make each running statement raise. This blocks for a round trip to each server."""
        for engine, _, driver in self._entries:
            _run_logged(_cancel_statement, engine, driver)

    def disconnect(self) -> None:
        """End the transactions, and return their capacity to the pools."""
        for engine, pooled, driver in self._entries:
            if pooled.is_valid:
                pooled.detach()
                _run_logged(_disconnect, engine, driver)


def _run_logged(operation: Callable[[Engine, Any], None], engine: Engine, driver: Any) -> None:
    try:
        operation(engine, driver)
    except Exception as error:  # The thread may have closed the connection in the meantime.
        logger.debug("Could not stop a connection to %s: %s", engine.dialect.name, error)


def _cancel_statement(engine: Engine, driver: Any) -> None:
    match engine.dialect.name:
        case "sqlite":
            driver.interrupt()
        case "postgresql" if engine.dialect.driver == "psycopg":
            driver.cancel_safe(timeout=_CANCEL_TIMEOUT)
        case "postgresql":
            driver.cancel()
        case "mysql" | "mariadb":
            _execute_outside_pool(engine, f"KILL QUERY {driver.thread_id():d}")


def _disconnect(engine: Engine, driver: Any) -> None:
    match engine.dialect.name:
        case "sqlite":
            driver.interrupt()
            driver.rollback()  # Waits for the interrupted statement, which `close` would crash.
            driver.close()
        case "postgresql":
            with socket.socket(fileno=os.dup(driver.fileno())) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)
        case "mysql" | "mariadb":
            _execute_outside_pool(engine, f"KILL CONNECTION {driver.thread_id():d}")


def _execute_outside_pool(engine: Engine, statement: str) -> None:
    """The engine's own pool may be exhausted."""
    with closing(engine.pool.recreate().connect()) as connection:
        connection.detach()
        connection.cursor().execute(statement)
