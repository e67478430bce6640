"""Makes a job wait for one of the app's connections when threads outnumber them."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from time import monotonic

from sqlalchemy import Engine, PoolProxiedConnection, QueuePool, exc

from jobkit.orm.thread_connections import find_open_connections

_MAX_WAIT = 4 * 3600.0  # In case the app has leaked every connection.


class _JobThreadState(threading.local):
    #: Set in each job thread. The job's timeout does not run inside this context.
    pause_timeout: Callable[[], AbstractContextManager[None]] | None = None


job_thread_state = _JobThreadState()


def get_pool_capacity(engine: Engine) -> int | None:
    """Return `pool_size` plus `max_overflow`, or None if the pool has no limit."""
    pool = engine.pool
    # `QueuePool` has no public accessor for `max_overflow`.
    if isinstance(pool, QueuePool) and (max_overflow := pool._max_overflow) >= 0:
        return pool.size() + max_overflow
    return None


def enable_connection_wait(engine: Engine, thread_count: int) -> None:
    """Lift `pool_timeout` for job threads, if `thread_count` can exhaust the pool of `engine`."""
    capacity = get_pool_capacity(engine)
    if capacity is not None and capacity < thread_count:
        engine.raw_connection = partial(_connect, engine, capacity)  # type: ignore[method-assign]


def _connect(engine: Engine, capacity: int) -> PoolProxiedConnection:
    pool, pause_timeout = engine.pool, job_thread_state.pause_timeout
    if not (pause_timeout and isinstance(pool, QueuePool)):
        return pool.connect()
    if pool.checkedout() < capacity:
        try:
            return pool.connect()
        except exc.TimeoutError:  # Another thread took the last connection first.
            pass
    # Threads that each hold one connection and wait for a second would deadlock.
    if any(other.engine.pool is pool for other in find_open_connections(threading.get_ident())):
        return pool.connect()
    deadline = monotonic() + _MAX_WAIT
    with pause_timeout():
        while True:
            try:
                return engine.pool.connect()
            except exc.TimeoutError:
                if monotonic() > deadline:
                    raise
