"""Ends calls on connections that have silently failed, as behind a proxy that discards bytes.

A fixed timeout would also end slow statements and lock waits. So the watchdog first asks the
server, on a new connection, whether it is still executing the statement.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobkit.store.raw_connections import RawConnection

#: Seconds of silence after which the server is asked about a call.
REPLY_TIMEOUT = 3.5
_CHECK_INTERVAL = 0.5
_IDLE_CHECK_COUNT = 20  # The thread exits after this many checks with no call in progress.


class Watchdog:
    """One thread for each process, which runs only while there are calls to watch."""

    def __init__(self) -> None:
        self._reset()

    def reset_after_fork(self) -> None:
        if self._pid != os.getpid():
            self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._calls: dict[object, tuple[RawConnection, float]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stop_requested = threading.Event()

    def watch[*A, T](self, connection: RawConnection, call: Callable[[*A], T], *args: *A) -> T:
        token = object()
        try:
            self._calls[token] = connection, time.monotonic()
            if self._thread is None:
                self.start()
            return call(*args)
        finally:
            self._calls.pop(token, None)

    def start(self) -> None:
        with self._lock:
            if self._thread is None and self._calls:
                self._stop_requested.clear()
                thread = threading.Thread(target=self._run, name="jobkit-watchdog", daemon=True)
                thread.start()
                self._thread = thread

    def stop(self) -> None:
        with self._lock:
            thread = self._thread
        if thread:
            self._stop_requested.set()
            thread.join()

    def _run(self) -> None:
        idle_count = 0
        try:
            while idle_count < _IDLE_CHECK_COUNT and not self._stop_requested.wait(_CHECK_INTERVAL):
                idle_count = 0 if self._calls else idle_count + 1
                self._abort_lost_connections()
        finally:
            with self._lock:
                self._thread = None
        if not self._stop_requested.is_set():
            self.start()  # For a call that began while this thread was exiting.

    def _abort_lost_connections(self) -> None:
        overdue = defaultdict(list)
        for token, (connection, started_at) in self._calls.copy().items():
            if time.monotonic() - started_at > REPLY_TIMEOUT and connection.is_silent():
                overdue[connection.connector].append((token, connection))
        for connector, calls in overdue.items():
            busy_sessions = connector.find_busy_sessions()
            time.sleep(0.2)  # A statement that has just ended delivers its reply in this time.
            for token, connection in calls:
                is_pending = token in self._calls and connection.is_silent()
                if is_pending and connection.session_id not in busy_sessions:
                    connection.abort()


watchdog = Watchdog()
