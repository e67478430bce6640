"""The SQLAlchemy engine over the store's raw connections."""

import time
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import URL, Engine, QueuePool, StaticPool, create_engine, event, exc
from sqlalchemy.pool import ConnectionPoolEntry, PoolProxiedConnection

from jobkit.store.raw_connections import Connector, RawConnection

_PING_IDLE_TIME = 2.0

# By the id of the driver's connection. The pool's entry keeps each alive.
_connections: WeakValueDictionary[int, RawConnection] = WeakValueDictionary()


def get_raw_connection(pooled_connection: PoolProxiedConnection) -> RawConnection:
    return _connections[id(pooled_connection.dbapi_connection)]


def create_store_engine(url: URL, connector: Connector, *, is_shared: bool) -> Engine:
    """If `is_shared`, all threads use one connection."""

    def connect(entry: ConnectionPoolEntry) -> Any:
        entry.info["raw_connection"] = connection = connector.connect()
        _connections[id(connection.driver)] = connection
        return connection.driver

    def ping_if_stale(driver: Any, *_: object) -> None:
        connection, now = _connections[id(driver)], time.monotonic()
        last_used_at, connection.used_at = connection.used_at, now
        if now - last_used_at > _PING_IDLE_TIME:
            try:
                connection.run(engine.dialect.do_ping, driver)
            except connector.driver_error as error:
                raise exc.InvalidatePoolError from error

    def restore_settings(driver: Any, _: object) -> None:
        _connections[id(driver)].restore_settings()

    pool_options = {"poolclass": QueuePool, "max_overflow": -1, "pool_use_lifo": True}
    engine = create_engine(
        url,
        creator=connect,
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        hide_parameters=True,
        **({"poolclass": StaticPool} if is_shared else pool_options),
    )
    event.listen(engine, "checkout", ping_if_stale)
    event.listen(engine, "close", restore_settings)
    for name in ("do_execute", "do_executemany", "do_execute_no_params"):
        event.listen(engine, name, _build_execute_listener(getattr(engine.dialect, name)))
    return engine


def _build_execute_listener(execute: Callable[..., None]) -> Callable[..., bool]:
    def run_statement(*args: Any) -> bool:
        context = args[-1]
        get_raw_connection(context.root_connection.connection).run(execute, *args)
        return True  # Tells SQLAlchemy that the statement has been executed.

    return run_statement
