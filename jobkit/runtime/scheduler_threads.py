"""Runs a `Scheduler` beside the dispatcher, so that neither a backlog nor a callback blocks it."""

import threading
from collections.abc import Callable
from functools import partial
from time import monotonic

from jobkit.orm.thread_connections import ThreadConnections, track_connections
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.periodic_thread import PeriodicThread
from jobkit.runtime.scheduler import Scheduler, SchedulerPass

_BLOCKED_THRESHOLD = 0.25  # After this long in one schedule, another thread takes the others.
_MAX_THREADS = 32
_DISCONNECT_TIMEOUT = 1.0


class SchedulerThreads:
    """One thread works through the due schedules. Each blocked schedule keeps one more."""

    def __init__(
        self, context: RuntimeContext, scheduler: Scheduler, on_advance: Callable[[], None]
    ) -> None:
        self._store, self._scheduler, self._on_advance = context.store, scheduler, on_advance
        self._passes: list[tuple[SchedulerPass, PeriodicThread]] = []
        self._backlog_since: float | None = None
        self.remove_stale_schedules = scheduler.remove_stale_schedules

    def enqueue_due_ticks(self) -> bool:
        """Start a pass unless one is making progress. Return False, since it has yet to run."""
        self._passes = passes = self._get_running_passes()
        active = [state for state, _ in passes if not state.is_cancelled]
        if all(map(_is_blocked, active)) and len(passes) < _MAX_THREADS:
            for state in active:
                state.is_cancelled = True
            track_connections()
            self._backlog_since = self._backlog_since or self._store.now()
            state = SchedulerPass(self._backlog_since)
            thread = PeriodicThread("scheduler", partial(self._run_pass, state))
            thread.start()
            self._passes = [*passes, (state, thread)]
        return False

    def is_idle(self, timeout: float) -> bool:
        """Return whether each running pass ends within `timeout` seconds."""
        return all(thread.join(timeout) for _, thread in self._passes)

    def get_stalled_parts(self, threshold: float) -> list[str]:
        """Name what has made no progress for `threshold` seconds."""
        cutoff = monotonic() - threshold
        keys = [state.key for state, _ in self._get_running_passes() if state.progress_at < cutoff]
        keys += self._scheduler.get_failing_keys(threshold)
        return [f"the schedule {key!r}" if key else "the scheduler" for key in dict.fromkeys(keys)]

    def stop(self, timeout: float) -> bool:
        """Return whether every thread has exited or is blocked in the app's code."""
        passes = self._get_running_passes()
        for state, _ in passes:
            state.is_cancelled = True
        return all(_is_blocked(state) or thread.stop(timeout) for state, thread in passes)

    def close_sqlite_connections(self) -> None:
        """Call before a fork: a child that inherits an open SQLite connection misjudges locks."""
        for state, thread in self._get_running_passes():
            if connections := ThreadConnections(thread.ident, "sqlite"):
                state.is_disconnected = True
                closer = threading.Thread(target=connections.disconnect, daemon=True)
                closer.start()
                closer.join(_DISCONNECT_TIMEOUT)

    def _get_running_passes(self) -> list[tuple[SchedulerPass, PeriodicThread]]:
        return [(state, thread) for state, thread in self._passes if not thread.join(0)]

    def _run_pass(self, state: SchedulerPass) -> float | None:
        if state.is_cancelled:
            return None
        try:
            has_advanced = self._scheduler.enqueue_due_ticks(state)
        except Exception:  # An outage counts as downtime, to which `catch_up` applies.
            state.backlog_since = self._backlog_since = self._store.now()
            raise
        if has_advanced:
            self._on_advance()
            return 0
        if not state.is_cancelled:
            self._backlog_since = None
        return None


def _is_blocked(state: SchedulerPass) -> bool:
    return state.key is not None and monotonic() - state.progress_at > _BLOCKED_THRESHOLD
