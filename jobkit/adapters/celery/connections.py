"""Producer connections that time out. Celery's own pool blocks while the broker is down."""

import os
from contextlib import AbstractContextManager
from typing import Any

from celery import Celery

from jobkit.adapters.broker.adapter import CONNECT_TIMEOUT, READ_TIMEOUT

_POOL_SIZE = 10
_TRANSPORT_OPTIONS = {
    "max_retries": 0,
    # Read by the Redis transport.
    "socket_connect_timeout": CONNECT_TIMEOUT,
    "socket_timeout": READ_TIMEOUT,
    # Read by the AMQP transport.
    "confirm_publish": True,
    "read_timeout": READ_TIMEOUT,
    "write_timeout": READ_TIMEOUT,
}


class ConnectionPool:
    def __init__(self, celery: Celery) -> None:
        self._celery = celery
        self._pools: dict[int, Any] = {}  # By process id, since uWSGI runs no fork hooks.

    def create_connection(self) -> Any:
        return self._celery.connection_for_write(
            connect_timeout=CONNECT_TIMEOUT, transport_options=_TRANSPORT_OPTIONS
        )

    def acquire(self) -> AbstractContextManager[Any]:
        if (pid := os.getpid()) not in self._pools:
            self._pools.setdefault(pid, self.create_connection().Pool(_POOL_SIZE))
        connection: AbstractContextManager[Any] = self._pools[pid].acquire(block=True)
        return connection

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.force_close_all()
