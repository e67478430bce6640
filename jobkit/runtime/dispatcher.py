"""Releases due jobs and prunes history. Every supervisor runs one, with no leader election."""

import math
import time

from jobkit.config.queue_file import DispatcherConfig
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.scheduler import Scheduler
from jobkit.runtime.scheduler_threads import SchedulerThreads
from jobkit.store import admission, batches, lost_workers, maintenance, pausing
from jobkit.store.workflows import wakeups

_PRUNE_INTERVAL = 60.0
_MIN_PRUNE_COUNT = min(maintenance.PRUNE_SIZE, batches.MAX_BATCHES_PER_PASS)
_CHUNK_DELAY = 0.005  # Between chunks, so that other processes can acquire SQLite's write lock.


class Dispatcher:
    def __init__(
        self,
        context: RuntimeContext,
        config: DispatcherConfig,
        scheduler: Scheduler | SchedulerThreads | None,
    ) -> None:
        self._store, self._settings = context.store, context.app_state.settings
        self._config, self._scheduler = config, scheduler
        self._prune_at = 0.0

    def tick(self) -> float:
        """Run one pass. Return the delay in seconds before the next."""
        delay = self.dispatch_due_work()
        if time.monotonic() >= self._prune_at and self._prune_history():
            delay = 0
        return max(min(delay, self._config.polling_interval), _CHUNK_DELAY)

    def dispatch_due_work(self) -> float:
        """Release due work. Return the seconds until more is due, or 0 if any row changed."""
        store = self._store
        pending, now = maintenance.get_pending_maintenance(store), store.now()
        next_job, next_hold, next_tick = (math.inf if at is None else at for at in pending[:3])
        has_moved = False
        if next_job <= now:
            has_moved |= maintenance.release_due_jobs(store, self._config.batch_size) > 0
        if pending.cancelled:
            has_moved |= maintenance.archive_cancelled_jobs(store) > 0
        if pending.arrivals or next_hold <= now:
            has_moved |= admission.admit_jobs(store)
        if pending.wakeups:
            has_moved |= wakeups.process_wakeups(store)
        if pending.open_batches:
            has_moved |= batches.close_ended_batches(store)
        if self._scheduler and next_tick <= now:
            has_moved |= self._scheduler.enqueue_due_ticks()
        upcoming = (next_job, next_hold, next_tick if self._scheduler else math.inf)
        return 0 if has_moved else min((at - now for at in upcoming if at > now), default=math.inf)

    def _prune_history(self) -> bool:
        """Delete one chunk of expired history. Return whether more may remain."""
        store, now, pruned_count = self._store, self._store.now(), 0
        finished, failed = self._settings.keep_finished_for, self._settings.keep_failed_for
        if finished is not None:
            for state in ("finished", "discarded", "cancelled"):
                pruned_count += maintenance.prune_history(store, state, now - finished)
            pruned_count += batches.prune_batches(store, now - finished)
        if failed is not None:
            pruned_count += maintenance.prune_history(store, "failed", now - failed)
        if pruned_count < _MIN_PRUNE_COUNT:
            self._prune_at = time.monotonic() + _PRUNE_INTERVAL
            lost_workers.prune_lost_workers(store)
            pausing.wake_resumed_queues(store)
            if self._scheduler:
                self._scheduler.remove_stale_schedules()
        return pruned_count >= _MIN_PRUNE_COUNT
