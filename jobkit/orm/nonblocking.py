"""Makes the app's engines suspend an async job, where they would block its event loop.

A job that waits for a row lock or a connection must let the job that holds it continue.
"""

import sqlite3
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from sqlalchemy import Engine, Pool, PoolProxiedConnection, QueuePool, exc
from sqlalchemy.pool import NullPool

from jobkit.orm.thread_connections import find_open_connections
from jobkit.utils.blocking_calls import CallLimiter, call_in_thread
from jobkit.utils.greenlets import TaskScope, find_scope, is_in_task_greenlet

_BLOCKING_METHODS = ("do_execute", "do_execute_no_params", "do_executemany", "do_commit")
# SQLite reports a conflict that waiting cannot resolve at once, and any other after its timeout.
_MIN_BUSY_WAIT = 0.05


def make_nonblocking(engine: Engine) -> None:
    """Calls from anything other than an async job are unaffected."""
    # The other pools bind a connection to a thread, or share one among all jobs.
    is_supported = isinstance(engine.pool, QueuePool | NullPool)
    if not is_supported or isinstance(engine.pool.connect, partial):
        return
    _wrap_pool(engine.pool, engine.dialect.is_async)
    if not engine.dialect.is_async:
        for name in _BLOCKING_METHODS:
            setattr(engine.dialect, name, partial(_call_driver, getattr(engine.dialect, name)))


def _wrap_pool(pool: Pool, is_async: bool) -> Pool:
    limiter, recreate = None if is_async else CallLimiter(1), pool.recreate
    pool.connect = partial(_check_out, pool, pool.connect, limiter)  # type: ignore[method-assign]
    # For `Engine.dispose`. A listener of `engine_disposed` would slow every statement.
    pool.recreate = lambda: _wrap_pool(recreate(), is_async)  # type: ignore[method-assign]
    return pool


def _call_driver(method: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if not is_in_task_greenlet():
        return method(*args, **kwargs)
    while True:
        started_at = monotonic()
        try:
            return call_in_thread(partial(method, *args, **kwargs))
        except sqlite3.OperationalError as error:
            # Each job may hold the write lock across its awaits, so the queue for it can be long.
            is_timeout = monotonic() - started_at > _MIN_BUSY_WAIT
            is_busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            if not (is_busy and is_timeout) or find_open_connections(id(find_scope()))[1:]:
                raise


def _check_out(
    pool: Pool, connect: Callable[[], PoolProxiedConnection], limiter: CallLimiter | None
) -> PoolProxiedConnection:
    """Async jobs can outnumber the connections, so `pool_timeout` does not apply to them."""
    if (scope := find_scope()) is None:
        return connect()
    if _holds_connection(scope, pool):  # Jobs that each wait for a second one would deadlock.
        return call_in_thread(connect) if limiter and is_in_task_greenlet() else connect()
    with scope.pause_timeout():
        while True:
            try:
                return limiter.call(connect, lambda late: late.close()) if limiter else connect()
            except exc.TimeoutError:
                pass


def _holds_connection(scope: TaskScope, pool: Pool) -> bool:
    return any(connection.engine.pool is pool for connection in find_open_connections(id(scope)))
