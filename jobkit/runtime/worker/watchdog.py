"""Stops a worker's timed-out and cancelled jobs, and detects when its process must be replaced."""

import math
from time import monotonic

from jobkit.runtime.worker.shared_state import SharedWorkerState
from jobkit.runtime.worker.thread_pool import ThreadPool
from jobkit.utils.coroutines import find_event_loop
from jobkit.utils.logging import logger

STOP_GRACE_PERIOD = 1.0  # Seconds that a job has to react at each stage of a stop.
# Thousands of async jobs can time out at once, and could not all react within the grace period.
_MAX_PENDING_INTERRUPTS = 100
_MAX_LOOP_BLOCK = 3 * STOP_GRACE_PERIOD


class Watchdog:
    """The stages are a flag, an exception, and the exit of the process after its other jobs."""

    def __init__(self, pool: ThreadPool, shared_state: SharedWorkerState) -> None:
        self._pool, self._shared_state = pool, shared_state
        self._stop_requested_at: dict[int, float] = {}
        #: Rows whose threads ignore the interrupt, or are blocked in an error handler.
        self.stuck_rows: set[int] = set()

    def tick(self) -> None:
        now, stuck_rows, requested_at = monotonic(), set(), {}
        interrupt_count = 0
        for run, state in self._pool.get_running_jobs():
            row = state.payload.row
            if state.stop_reason is None and now > run.deadline and run.current is state:
                state.stop_reason = "timeout"
            if state.stop_reason is None:
                continue
            requested_at[row] = self._stop_requested_at.get(row, now)
            # A timed-out job has shown that it reaches no checkpoint.
            may_checkpoint = state.stop_reason == "cancel" and state.has_checkpoints
            if run.interrupted_at and now > run.interrupted_at + STOP_GRACE_PERIOD:
                stuck_rows.add(row)
            elif not may_checkpoint or now > requested_at[row] + STOP_GRACE_PERIOD:
                interrupt_count += 1
                if interrupt_count <= _MAX_PENDING_INTERRUPTS:
                    run.interrupt(state)
        for row, deadline in self._shared_state.get_running_rows():
            if row not in requested_at and now > deadline + STOP_GRACE_PERIOD:
                stuck_rows.add(row)
        for row in stuck_rows - self.stuck_rows:
            logger.warning("A stopped job is still blocked, so its worker is being replaced.")
            for run in self._pool.get_runs():
                run.disconnect_if_running(row)
        self._stop_requested_at, self.stuck_rows = requested_at, stuck_rows
        self._shared_state.record_watchdog_pass(stuck_rows)
        self._probe_event_loop(now)

    def get_rows_to_abandon(self) -> set[int]:
        """The stuck rows, and those of all async jobs if one of those has blocked the loop."""
        if (
            not self.stuck_rows
            or monotonic() < self._shared_state.loop_blocked_at + _MAX_LOOP_BLOCK
        ):
            return self.stuck_rows
        return self.stuck_rows | {run.row for run in self._pool.async_runs if run}

    def _probe_event_loop(self, now: float) -> None:
        """A job that blocks the loop stops every async job, which `jobkit health` must report."""
        state = self._shared_state
        if state.loop_blocked_at == math.inf and (loop := find_event_loop()):
            state.loop_blocked_at = now
            loop.call_soon_threadsafe(setattr, state, "loop_blocked_at", math.inf)
