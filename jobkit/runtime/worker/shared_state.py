"""Shared memory between a worker and its supervisor, which outlives the worker."""

import math
import mmap
import time
from collections.abc import Collection, Iterator

# Seconds past its timeout that a job's error handlers and teardown have.
CLEANUP_TIMEOUT = 60.0

_HEARTBEAT_AT, _WATCHDOG_AT, _IS_SHUTTING_DOWN, _EXIT_DEADLINE, _IS_CLEAN_EXIT = range(5)
_NEEDS_FORK_SERVER, _LOOP_BLOCKED_AT, _FIRST_SLOT = range(5, 8)
# A slot's cells: the job's row id (0 if idle), its deadline, the same row id once the job is
# stuck, and for a job in its own process, whether the process has read it, and its progress.
ROW, DEADLINE, _STUCK_ROW, IS_RECEIVED, DONE, TOTAL, _SLOT_SIZE = range(7)


class SharedWorkerState:
    """Readable even while a job holds the GIL, and after a crash. Times are monotonic."""

    def __init__(self, slot_count: int) -> None:
        size = 8 * (_FIRST_SLOT + _SLOT_SIZE * slot_count)
        self._cells = memoryview(mmap.mmap(-1, size)).cast("d")
        self._rows, self._deadlines, self._stuck_rows = (
            self._cells[_FIRST_SLOT + cell :: _SLOT_SIZE] for cell in (ROW, DEADLINE, _STUCK_ROW)
        )
        self._cells[_EXIT_DEADLINE] = self._cells[_LOOP_BLOCKED_AT] = math.inf

    def get_slot(self, index: int) -> memoryview[float]:
        start = _FIRST_SLOT + index * _SLOT_SIZE
        return self._cells[start : start + _SLOT_SIZE]

    def get_running_rows(self) -> Iterator[tuple[int, float]]:
        """Yield the row id and the deadline of each running job."""
        for row, deadline in zip(self._rows, self._deadlines, strict=True):
            if row:
                yield int(row), deadline

    def get_stuck_rows(self) -> set[int]:
        stuck_rows = {*filter(None, self._stuck_rows)}
        return {*map(int, stuck_rows.intersection(self._rows))} if stuck_rows else set()

    def record_watchdog_pass(self, stuck_rows: Collection[int]) -> None:
        if stuck_rows or any(self._stuck_rows):
            for index, row in enumerate(self._rows):
                self._stuck_rows[index] = row if row in stuck_rows else 0
        self._cells[_WATCHDOG_AT] = time.monotonic()

    @property
    def watchdog_at(self) -> float:
        """When the watchdog last ran. It needs the GIL, but never waits for the store."""
        return self._cells[_WATCHDOG_AT]

    @property
    def loop_blocked_at(self) -> float:
        """Since when the event loop has not answered the watchdog, or infinity."""
        return self._cells[_LOOP_BLOCKED_AT]

    @loop_blocked_at.setter
    def loop_blocked_at(self, timestamp: float) -> None:
        self._cells[_LOOP_BLOCKED_AT] = timestamp

    def request_fork_server(self) -> None:
        """Ask to be replaced by a worker that has a fork server."""
        self._cells[_NEEDS_FORK_SERVER] = 1
        self.begin_shutdown()

    @property
    def needs_fork_server(self) -> bool:
        return bool(self._cells[_NEEDS_FORK_SERVER])

    def record_heartbeat(self) -> None:
        self._cells[_HEARTBEAT_AT] = time.monotonic()

    @property
    def heartbeat_at(self) -> float:
        """When the poller last completed a pass, or 0 before the worker has registered."""
        return self._cells[_HEARTBEAT_AT]

    def begin_shutdown(self, timeout: float = math.inf) -> None:
        """Stop claiming, so that a replacement starts. The worker is killed after `timeout`."""
        self._cells[_EXIT_DEADLINE] = min(self.exit_deadline, time.monotonic() + timeout)
        self._cells[_IS_SHUTTING_DOWN] = 1

    @property
    def is_shutting_down(self) -> bool:
        return bool(self._cells[_IS_SHUTTING_DOWN])

    @property
    def exit_deadline(self) -> float:
        return self._cells[_EXIT_DEADLINE]

    def mark_clean_exit(self) -> None:
        """Record that the exit is intentional, so that no job's crash count increases."""
        self._cells[_IS_CLEAN_EXIT] = 1

    @property
    def is_clean_exit(self) -> bool:
        return bool(self._cells[_IS_CLEAN_EXIT])
