"""A worker's claim loop: one thread that writes outcomes and claims jobs, in bulk."""

import math
from collections import deque
from contextlib import nullcontext
from time import monotonic
from typing import NamedTuple

from jobkit.core.definition import job_classes
from jobkit.payload import Payload
from jobkit.runtime.worker.async_pool import CONGESTION_BACKOFF, MIN_LOOKAHEAD, AsyncPool
from jobkit.runtime.worker.chunk_buffer import ChunkBuffer
from jobkit.runtime.worker.job_monitor import JobMonitor
from jobkit.runtime.worker.outcome_writer import OutcomeWriter
from jobkit.runtime.worker.queue_selector import QueueSelector
from jobkit.runtime.worker.shared_state import SharedWorkerState
from jobkit.runtime.worker.thread_pool import ThreadPool
from jobkit.runtime.worker.waker import Waker
from jobkit.store import claims, processes
from jobkit.store.dialects.base import Listener

FLUSH_INTERVAL = 0.01
# Prefetch about as many jobs as recently finished in this time. While prefetched jobs wait, it also
# replaces `FLUSH_INTERVAL`, and so bounds the finished jobs that a crash repeats.
PREFETCH_SECONDS = 0.03
MAX_PREFETCH_COUNT = 2000
STALE_CLAIM_TIMEOUT = 0.1  # A claim that has not started by then is released.
MAX_PREFETCH_BYTES = 16_000_000  # Total size of the prefetched jobs' arguments.
_MAX_CLAIM_BYTES = MAX_PREFETCH_BYTES // 2
_FALLBACK_POLL_INTERVAL = 1.0


class _Claim(NamedTuple):
    """One claim that has unstarted jobs."""

    claimed_at: float
    end_count: int  # `Poller._submitted_count` after this claim.
    byte_count: int


class Poller:
    def __init__(
        self,
        pool: ThreadPool,
        supervisor_id: int,
        claim_state: claims.ClaimableState,
        shared_state: SharedWorkerState,
        waker: Waker,
    ) -> None:
        self._pool, self._shared_state, self._waker = pool, shared_state, waker
        self._store, self._worker_id, config = pool.context.store, pool.worker_id, pool.config
        self._supervisor_id, self._thread_count = supervisor_id, config.threads
        self._is_isolated = claim_state == "isolated"
        self._selector = QueueSelector(
            self._store, self._worker_id, config.queues, claim_state, config.polling_interval
        )
        self._writer = OutcomeWriter(pool.context, self._worker_id)
        self._job_monitor = JobMonitor(self._store, pool)
        self._async_pool, self._chunk_buffer = AsyncPool(pool), ChunkBuffer(pool)
        self._store_lock = (
            pool.store_lock if pool.context.adapter.has_single_writer else nullcontext()
        )
        self._listener: Listener | None = None
        self._is_registered = self._needs_resync = self._is_notified = False
        self.has_completed_job = False
        self._pool_rows: set[int] = set()  # For each job or chunk that has or awaits a thread.
        self._claims: deque[_Claim] = deque()
        self._claimed_count = 0  # Of jobs.
        self._submitted_count = 0  # Of the jobs and chunks that were put in the pool's backlog.
        self._threads_congested_until = 0.0
        self._max_job_count = config.max_jobs or math.inf
        self._completion_rate, self._sampled_at, self._sampled_count = 0.0, 0.0, 0
        self._prefetch_limit = MAX_PREFETCH_COUNT
        # Whatever the polling interval, the supervisor must see a heartbeat.
        self._max_wait = pool.context.app_state.settings.alive_threshold / 6
        #: Rows whose threads ignore the interrupt. The worker need not wait for them.
        self.stuck_rows: set[int] = set()

    def tick(self) -> float | None:
        self._ensure_connected()
        self._needs_resync = True
        self._waker.clear()
        if self._is_notified:
            self._is_notified = False
            self._selector.notify_new_jobs()
        self._pool.low_watermark = 0
        self._collect_outcomes()
        self._release_stale_claims()
        with self._store_lock:
            if self._writer.write_outcomes():
                self._selector.notify_new_jobs()
            self._job_monitor.tick()
            prefetch_count = self._get_prefetch_count()
            self._claim_jobs(self._get_claim_count(prefetch_count))
        self._pool.grow_to(len(self._pool_rows))
        self._shared_state.record_heartbeat()
        if self._shared_state.is_shutting_down and self._is_done():
            return None
        self._wait_for_work(prefetch_count)
        self._needs_resync = False
        return 0

    def notify_new_jobs(self) -> None:
        """Receive a notification from another thread of this process."""
        if not self._is_notified:
            self._is_notified = True
            self._waker.wake()

    def close(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.close()

    def _ensure_connected(self) -> None:
        if not self._is_registered:
            details = processes.ProcessDetails(self._pool.config.queues, self._thread_count)
            processes.register_process(self._store, self._worker_id, self._supervisor_id, details)
            self._is_registered = True
            self._shared_state.record_heartbeat()
        if self._needs_resync:
            self.close()
            # A claim may have been committed though its reply was lost.
            known_rows = self._get_held_rows() | self._writer.get_pending_rows()
            claimed_rows = claims.find_claimed_rows(self._store, self._worker_id)
            self._writer.unstarted = [row for row in claimed_rows if row not in known_rows]
            self._selector.notify_new_jobs()
        if self._listener is None:
            self._listener = self._store.dialect.create_listener(self._store, self._waker.fileno())
            if self._listener.is_lossless or self._store.in_memory:
                selector = self._selector
                selector.poll_interval = max(selector.poll_interval, _FALLBACK_POLL_INTERVAL)

    def _get_held_rows(self) -> set[int]:
        return self._pool_rows | self._async_pool.rows | self._chunk_buffer.rows

    def _collect_outcomes(self) -> None:
        pool = self._pool
        finished = [pool.finished.popleft() for _ in range(len(pool.finished))]
        self._writer.finished += finished
        rows = [payload.row for payload in finished]
        while pool.other_outcomes:
            payload, outcome = pool.other_outcomes.popleft()
            rows.append(payload.row)
            self._writer.add(payload, outcome)
        self.has_completed_job |= bool(rows)
        self._forget_rows(rows)

    def _forget_rows(self, rows: list[int]) -> None:
        for held_rows in (self._pool_rows, self._async_pool.rows, self._chunk_buffer.rows):
            if held_rows:
                held_rows.difference_update(rows)

    def _release_stale_claims(self) -> None:
        pool, now = self._pool, monotonic()
        started_count = self._submitted_count - pool.backlog.qsize()
        while self._claims and self._claims[0].end_count <= started_count:
            self._claims.popleft()
        is_stale = self._claims and now - self._claims[0].claimed_at > STALE_CLAIM_TIMEOUT
        payloads = self._async_pool.take_stale_jobs(now - STALE_CLAIM_TIMEOUT)
        # A job that has a thread to itself is only waiting for the CPU.
        if pool.is_stopping or (is_stale and len(self._pool_rows) > self._thread_count):
            for payload in pool.drain_backlog():
                payloads += pool.chunks.pop(payload.row, [payload])
                self._submitted_count -= 1
            self._claims.clear()
            self._threads_congested_until = now + CONGESTION_BACKOFF
            self._completion_rate = 0
        if pool.is_stopping:
            payloads += self._chunk_buffer.take_all()
        if payloads:
            self._forget_rows(rows := [payload.row for payload in payloads])
            self._writer.unstarted += rows
            self._selector.rewind()
            self._claimed_count -= len(rows)
            self._completion_rate = 0

    def _get_prefetch_count(self) -> int:
        now, job_count = monotonic(), self._pool.short_job_count
        decay = math.exp((self._sampled_at - now) / PREFETCH_SECONDS)
        # The new jobs ended, on average, halfway through the time since the last sample.
        new_count = job_count - self._sampled_count
        self._completion_rate = self._completion_rate * decay + new_count * math.sqrt(decay)
        self._sampled_at, self._sampled_count = now, job_count
        if self._is_isolated or sum(claim.byte_count for claim in self._claims) > _MAX_CLAIM_BYTES:
            return 0
        return min(int(self._completion_rate), self._prefetch_limit)

    def _get_claim_count(self, prefetch_count: int) -> int:
        pool, async_pool = self._pool, self._async_pool
        if self._shared_state.is_shutting_down:
            return 0
        count, waiting_count = 0, pool.backlog.qsize()
        if waiting_count <= prefetch_count:
            idle_count = self._thread_count - len(self._pool_rows)
            if not self._is_isolated:  # An isolated job's outcome is stored before the next starts.
                idle_count += min(
                    len(pool.finished) + len(pool.other_outcomes), len(self._pool_rows)
                )
            count = self._chunk_buffer.get_claim_count(max(idle_count, 0) + prefetch_count)
        if async_pool.is_in_use and not self._is_isolated:
            # A claim for free async slots may return jobs that must wait for a thread instead.
            is_congested = monotonic() < self._threads_congested_until
            can_look_ahead = not is_congested and waiting_count < prefetch_count + MIN_LOOKAHEAD
            count = async_pool.get_claim_count(count, prefetch_count, can_look_ahead=can_look_ahead)
        return int(min(count, self._max_job_count - self._claimed_count))

    def _claim_jobs(self, claim_count: int) -> None:
        payloads = self._selector.claim(claim_count) if claim_count else []
        has_more = len(payloads) > 0 and self._selector.has_ready_queues
        self._claimed_count += len(payloads)
        byte_count = sum([len(payload.arguments) for payload in payloads])
        if payloads:
            fitting_count = _MAX_CLAIM_BYTES * len(payloads) // (byte_count + 1)
            self._prefetch_limit = min(MAX_PREFETCH_COUNT, fitting_count)
            if not self._is_isolated:
                payloads = self._route_jobs(payloads)
        if self._chunk_buffer.rows:
            for chunk in self._chunk_buffer.take_due_chunks(may_grow=has_more):
                self._pool.chunks[chunk[0].row] = chunk
                payloads.append(chunk[0])
        if payloads:
            self._submit_to_threads(payloads, byte_count)
        is_exhausted = self._is_isolated and not self._pool_rows and self._selector.get_poll_delay()
        if claim_count and (is_exhausted or self._claimed_count >= self._max_job_count):
            self._shared_state.begin_shutdown()

    def _route_jobs(self, payloads: list[Payload]) -> list[Payload]:
        """Pass on the async and the chunked jobs, and return the others."""
        # A class that is not imported yet is looked up by the thread that runs its first job.
        classes = [job_classes.get(name) for name in {payload.job_class for payload in payloads}]
        if not any(cls and (cls._chunk_rule or cls._definition.is_async) for cls in classes):
            self._async_pool.submit([])
            self._chunk_buffer.add([], len(payloads))
            return payloads
        thread_jobs, async_jobs, chunked_jobs = [], [], []
        for payload in payloads:
            cls = job_classes.get(payload.job_class)
            if cls and cls._chunk_rule:
                chunked_jobs.append((cls, payload))
            elif cls and cls._definition.is_async and cls.isolation == "thread":
                async_jobs.append(payload)
            else:
                thread_jobs.append(payload)
        self._async_pool.submit(async_jobs)
        self._chunk_buffer.add(chunked_jobs, len(payloads))
        return thread_jobs

    def _submit_to_threads(self, payloads: list[Payload], byte_count: int) -> None:
        self._pool_rows.update([payload.row for payload in payloads])
        self._submitted_count += len(payloads)
        self._claims.append(_Claim(monotonic(), self._submitted_count, byte_count))
        deque(map(self._pool.backlog.put, payloads), maxlen=0)

    def _is_done(self) -> bool:
        # The jobs that share a chunk with a stuck one are released with the worker's claims.
        held_rows = (
            self._get_held_rows()
            if not self.stuck_rows
            else self._pool_rows | self._async_pool.rows
        )
        return held_rows <= self.stuck_rows and self._writer.is_empty()

    def _wait_for_work(self, prefetch_count: int) -> None:
        assert self._listener
        pool = self._pool
        is_idle = not (self._pool_rows or self._async_pool.rows) and self._writer.is_empty()
        delay = min(self._selector.get_poll_delay(), self._max_wait if is_idle else FLUSH_INTERVAL)
        delay = min(delay, self._chunk_buffer.get_delay())
        if self._selector.has_ready_queues:
            pool.low_watermark = prefetch_count
        has_capacity = self._get_claim_count(prefetch_count) > 0
        try:
            queues = self._listener.wait(delay if has_capacity else 0)
        except self._store.driver_error as error:
            raise self._store.wrap_error(error) from error
        if queues:
            self._selector.notify_new_jobs(queues[0] if has_capacity and len(queues) == 1 else "")
        if not has_capacity:
            is_busy = pool.backlog.qsize() > prefetch_count > 0
            self._waker.wait(PREFETCH_SECONDS if is_busy else FLUSH_INTERVAL)
