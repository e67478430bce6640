"""Collects a worker's claimed `@chunked` jobs until their chunk is full or due."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from jobkit.core.chunk_rule import MAX_CHUNK_SIZE
from jobkit.payload import Payload
from jobkit.runtime.worker.thread_pool import ThreadPool
from jobkit.store import claims

if TYPE_CHECKING:
    from jobkit.core.job import Job

# Past either limit, partial chunks start early.
_MAX_BUFFERED_JOBS, _MAX_BUFFERED_BYTES = 2 * MAX_CHUNK_SIZE, 16_000_000


@dataclass(slots=True)
class _PartialChunk:
    size: int
    wait: float
    due_at: float  # By the queue's clock.
    payloads: list[Payload] = field(default_factory=list)
    byte_count: int = 0
    has_grown: bool = True  # In the latest claim.


class ChunkBuffer:
    def __init__(self, pool: ThreadPool) -> None:
        self._pool, self._now = pool, pool.context.app_state.now
        #: The rows that were added, and whose outcomes the poller has not collected.
        self.rows: set[int] = set()
        self._partial_chunks: dict[Hashable, _PartialChunk] = {}
        self._full_chunks: list[_PartialChunk] = []
        self._jobs_per_thread = 1
        self._missing_count = 0

    def get_claim_count(self, thread_demand: int) -> int:
        """Return how many jobs to claim in order to give `thread_demand` threads work."""
        return min(thread_demand * self._jobs_per_thread, MAX_CHUNK_SIZE) + self._missing_count

    def add(self, jobs: list[tuple[type[Job], Payload]], claimed_count: int) -> None:
        """Call it after each claim, with the chunked jobs among those claimed."""
        if len(jobs) < claimed_count:
            self._jobs_per_thread = 1
        for cls, payload in jobs:
            rule = cls._chunk_rule
            assert rule
            if (chunk := self._partial_chunks.get(group := rule.get_group(cls, payload))) is None:
                ready_at = min(payload.scheduled_at or payload.enqueued_at, self._now())
                chunk = _PartialChunk(rule.size, rule.wait, ready_at + rule.wait)
                self._partial_chunks[group] = chunk
            self.rows.add(payload.row)
            chunk.payloads.append(payload)
            chunk.byte_count += len(payload.arguments)
            chunk.has_grown = True
            if len(chunk.payloads) == chunk.size:
                self._full_chunks.append(self._partial_chunks.pop(group))
                self._jobs_per_thread = chunk.size if len(jobs) == claimed_count else 1

    def take_due_chunks(self, *, may_grow: bool) -> list[list[Payload]]:
        """A due chunk waits for one more claim if the last one added to it and it `may_grow`."""
        partial_chunks, now = self._partial_chunks, self._now()
        is_forced = (
            self._pool.shared_state.is_shutting_down
            or sum(len(chunk.payloads) for chunk in partial_chunks.values()) > _MAX_BUFFERED_JOBS
            or sum(chunk.byte_count for chunk in partial_chunks.values()) > _MAX_BUFFERED_BYTES
        )
        due_groups, self._missing_count = [], 0
        for group, chunk in partial_chunks.items():
            if may_grow and chunk.has_grown and not is_forced:
                self._missing_count = max(self._missing_count, chunk.size - len(chunk.payloads))
            elif is_forced or chunk.due_at <= now:
                due_groups.append(group)
            chunk.has_grown = False
        chunks = self._full_chunks + [partial_chunks[group] for group in due_groups]
        self._apply_stop_requests([p for chunk in chunks if chunk.wait for p in chunk.payloads])
        self._full_chunks = []
        for group in due_groups:
            del partial_chunks[group]
            self._jobs_per_thread = 1
        return [chunk.payloads for chunk in chunks]

    def take_all(self) -> list[Payload]:
        chunks = [*self._full_chunks, *self._partial_chunks.values()]
        self._full_chunks, self._partial_chunks, self._missing_count = [], {}, 0
        return [payload for chunk in chunks for payload in chunk.payloads]

    def get_delay(self) -> float:
        """Return the seconds until a partial chunk is due."""
        if not self._partial_chunks:
            return math.inf
        return max(min(chunk.due_at for chunk in self._partial_chunks.values()) - self._now(), 0)

    def _apply_stop_requests(self, payloads: list[Payload]) -> None:
        """A job may have been cancelled while it waited here."""
        if payloads:
            rows = [payload.row for payload in payloads]
            stop_requests = claims.find_stop_requests(self._pool.context.store, rows)
            for payload in payloads:
                payload.stop = stop_requests.get(payload.row)
