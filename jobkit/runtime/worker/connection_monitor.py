"""Frees the jobs that wait on a lost connection, once the store has lost one of its own."""

from jobkit.orm.thread_connections import find_calls_in_progress
from jobkit.runtime.periodic_thread import PeriodicThread
from jobkit.store import app_connections
from jobkit.store.connections import Store

_CHECK_INTERVAL = 1.0


class ConnectionMonitor:
    """Its thread runs only after a loss, and keeps the watchdog from waiting for the database."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = PeriodicThread("connection monitor", self._check_calls)

    def tick(self) -> None:
        if app_connections.has_lost_connection(self._store):
            self._thread.start()

    def _check_calls(self) -> float | None:
        app_connections.abort_lost_calls(self._store, find_calls_in_progress)
        return _CHECK_INTERVAL if app_connections.has_lost_connection(self._store) else None
