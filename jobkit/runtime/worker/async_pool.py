"""A worker's async jobs. Each is a task on the process's event loop, and takes no thread."""

import math
import sys
from collections import deque
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from jobkit.config.queue_file import WorkerConfig
from jobkit.core.execution.executor import create_task_context, execute
from jobkit.core.execution.state import ExecutionState
from jobkit.errors import ForcedInterrupt
from jobkit.orm.thread_connections import ThreadConnections
from jobkit.payload import Payload
from jobkit.runtime.worker.shared_state import CLEANUP_TIMEOUT, DEADLINE, ROW
from jobkit.runtime.worker.slot_run import SlotRun
from jobkit.runtime.worker.thread_pool import SHORT_JOB_THRESHOLD, ThreadPool
from jobkit.utils.coroutines import get_event_loop
from jobkit.utils.greenlets import TaskScope, run_in_greenlet

if TYPE_CHECKING:
    import asyncio

# A claim cannot select jobs by kind. So claims for async slots start with this many jobs, and grow
# for as long as they return async jobs. After one kind has overflowed, they pause for the backoff.
MIN_LOOKAHEAD, _LOOKAHEAD_GROWTH, _MAX_LOOKAHEAD = 32, 8, 2000
CONGESTION_BACKOFF = 0.25
_STARTS_PER_ITERATION = 100  # So that a large claim does not delay the running jobs.
_MAX_LOOP_DELAY = 1.0  # A loop that is blocked for longer gets no more jobs.


def get_async_concurrency(config: WorkerConfig) -> int:
    return config.async_concurrency or config.threads


class AsyncPool:
    """The poller's thread calls the public methods, and the event loop the private ones."""

    def __init__(self, pool: ThreadPool) -> None:
        self.pool, self._concurrency = pool, get_async_concurrency(pool.config)
        #: The rows that were submitted, and whose outcomes the poller has not collected.
        self.rows: set[int] = set()
        self.is_in_use = pool.config.async_concurrency is not None
        self._backlog: deque[tuple[Payload, float]] = deque()  # With the time of submission.
        self._idle_runs: list[AsyncRun] = []
        self._lookahead = MIN_LOOKAHEAD
        self._congested_until = 0.0

    def get_claim_count(
        self, thread_demand: int, prefetch_count: int, *, can_look_ahead: bool
    ) -> int:
        """Return how many jobs to claim, given that the threads could take `thread_demand`."""
        free_count = 0 if self._is_loop_blocked() else self._concurrency - len(self.rows)
        if monotonic() < self._congested_until:
            return max(free_count + prefetch_count, 0)
        if free_count < 0:  # The waiting async jobs have used up the threads' demand.
            return max(thread_demand + free_count, 0)
        return thread_demand + (min(free_count, self._lookahead) if can_look_ahead else 0)

    def submit(self, payloads: list[Payload]) -> None:
        """Call it after each claim, with the async jobs among those claimed."""
        self._lookahead = min(max(MIN_LOOKAHEAD, _LOOKAHEAD_GROWTH * len(payloads)), _MAX_LOOKAHEAD)
        if payloads:
            now, self.is_in_use = monotonic(), True
            self.rows.update([payload.row for payload in payloads])
            self._backlog += [(payload, now) for payload in payloads]
            loop = get_event_loop()
            loop.call_soon_threadsafe(self._start_jobs, loop)

    def take_stale_jobs(self, submitted_before: float) -> list[Payload]:
        """Remove the jobs that have found no slot, or all unstarted jobs during a shutdown."""
        payloads: list[Payload] = []
        if not self._backlog:
            return payloads
        with suppress(IndexError):  # The loop takes jobs from the other end.
            if self.pool.is_stopping or self._is_loop_blocked():
                count = len(self._backlog)
            else:
                is_stale = self._backlog[0][1] < submitted_before
                count = len(self.rows) - self._concurrency if is_stale else 0
            for _ in range(count):
                payloads.append(self._backlog.pop()[0])
                self._congested_until = monotonic() + CONGESTION_BACKOFF
        return payloads

    def _is_loop_blocked(self) -> bool:
        return monotonic() > self.pool.shared_state.loop_blocked_at + _MAX_LOOP_DELAY

    def _start_jobs(self, loop: asyncio.AbstractEventLoop) -> None:
        pool, runs = self.pool, self.pool.async_runs
        for _ in range(_STARTS_PER_ITERATION):
            if pool.is_stopping or not (self._idle_runs or len(runs) < self._concurrency):
                return
            try:
                payload, _ = self._backlog.popleft()
            except IndexError:
                return
            if self._idle_runs:
                run = self._idle_runs.pop()
            else:
                runs.append(run := AsyncRun(pool, pool.config.threads + len(runs)))
            context = create_task_context(run.app_state)
            run.assign(payload).main_task = loop.create_task(
                self._run_job(loop, run, payload), context=context
            )
        loop.call_soon(self._start_jobs, loop)

    async def _run_job(
        self, loop: asyncio.AbstractEventLoop, run: AsyncRun, payload: Payload
    ) -> None:
        pool = self.pool
        outcome = await run_in_greenlet(run.scope, partial(execute, payload, run))
        run.release()
        self._idle_runs.append(run)
        pool.report_outcome(payload, outcome)
        if monotonic() - run.started_at < SHORT_JOB_THRESHOLD:
            pool.short_job_count += 1
        if self._backlog:
            self._start_jobs(loop)
        # With many slots, the poller's regular passes refill them in bulk.
        has_room = len(pool.finished) + len(pool.other_outcomes) >= self._concurrency // 10
        if has_room and len(self._backlog) <= pool.low_watermark:
            pool.low_watermark = -1
            pool.wake()


class AsyncRun(SlotRun):
    """Serves the jobs of one async slot, one after another."""

    scope = TaskScope()

    @property
    def owner_id(self) -> int:
        return id(self.scope)

    def assign(self, payload: Payload) -> TaskScope:
        self._slot[DEADLINE], self._slot[ROW] = math.inf, payload.row
        self.scope, self.interrupted_at = TaskScope(), None
        self.scope.pause_timeout = self._pause_timeout
        return self.scope

    def release(self) -> None:
        self._slot[ROW] = 0
        # A task that the job has left running must not pause the timeout of the slot's next job.
        self.scope.main_task = None
        del self.scope.pause_timeout

    def end(self) -> None:
        self.current = None
        self._slot[DEADLINE] += CLEANUP_TIMEOUT
        if self.scope.interrupt:
            error = sys.exception()
            self.scope.raise_interrupt(error.__traceback__ if error else None)

    def interrupt(self, state: ExecutionState) -> None:
        scope = self.scope
        if self.current is not state or self.interrupted_at or not (task := scope.main_task):
            return
        self.interrupted_at = monotonic()
        connections = ThreadConnections(id(scope))
        task.get_loop().call_soon_threadsafe(self._cancel_task, state)
        self._cancel_waits(connections)

    def _cancel_task(self, state: ExecutionState) -> None:
        if self.current is state:
            self.scope.interrupt = ForcedInterrupt()
            self.scope.cancel_if_interrupted()
