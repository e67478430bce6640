"""Writes a supervisor's heartbeats, detects dead peers, and recovers their jobs."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import msgspec

from jobkit.config.queue_file import matches_queue
from jobkit.payload import Outcome
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.supervisor import liveness_lock
from jobkit.runtime.worker.outcome_writer import record_outcomes
from jobkit.store import claims, crashes, lost_workers, processes
from jobkit.store.lost_workers import LostWorker
from jobkit.store.processes import Process, ProcessDetails
from jobkit.utils.logging import logger
from jobkit.utils.text import escape_control_characters

_REQUEUE_OUTCOME = Outcome("abandoned", executed=False)
_WARNING_INTERVAL = 10.0
_ORPHAN_CHUNK_SIZE = 200
_LOCK_TIMEOUT = 0.3  # Less than the 0.5 s that the supervisor waits for `deregister`.


class _Recovery(NamedTuple):
    worker_id: int
    job_outcomes: Mapping[int, Outcome]
    loss: LostWorker | None


class HeartbeatMonitor:
    """A peer is dead once its heartbeat is unchanged for `alive_threshold` while this supervisor's
    heartbeats succeed. No clocks are compared, so an outage, a suspend or a clock change is safe.
    """

    def __init__(
        self,
        context: RuntimeContext,
        details: ProcessDetails,
        get_worker_heartbeats: Callable[[], dict[int, float]],
        get_stalled_parts: Callable[[], tuple[str, ...]] = tuple,
    ) -> None:
        self.id = processes.generate_process_id()
        self._context, self._store = context, context.store
        self._details, self._get_worker_heartbeats = details, get_worker_heartbeats
        self._get_stalled_parts = get_stalled_parts
        self._threshold = context.app_state.settings.alive_threshold
        self._interval = min(1.0, self._threshold / 6)
        self._healthy_since = self._heartbeat_at = -self._threshold
        self._last_seen: dict[int, tuple[float, float]] = {}  # Heartbeat and first observation.
        self._pending_recoveries: deque[_Recovery] = deque()
        self._recovery_lock = threading.Lock()  # A slow last tick may overlap `deregister`.
        self._unserved_queues: set[str] = set()
        self._warn_at = 0.0
        #: This supervisor's workers that a peer declared dead. The store rejects their writes.
        self.deregistered_worker_ids: set[int] = set()
        #: Whether a job in this supervisor's queues is in the `isolated` state.
        self.has_isolated_jobs = False
        #: Whether those jobs must run one at a time, so that only the crashing one fails.
        self.must_isolate_serially = False

    def register(self) -> None:
        processes.register_process(self._store, self.id, None, self._details)

    def get_healthy_duration(self) -> float:
        """Return the seconds for which heartbeats have succeeded without a gap."""
        is_recent = time.monotonic() - self._heartbeat_at < 3 * self._interval
        return self._heartbeat_at - self._healthy_since if is_recent else 0

    def schedule_recovery(
        self, worker_id: int, job_outcomes: Mapping[int, Outcome], loss: LostWorker | None = None
    ) -> None:
        """Requeue the claims of an exited worker. `loss` is recorded, with their count."""
        self._pending_recoveries.append(_Recovery(worker_id, job_outcomes, loss))

    def tick(self) -> float:
        worker_heartbeats = self._get_worker_heartbeats()
        processes.record_heartbeats(self._store, {self.id: time.time(), **worker_heartbeats})
        registered = processes.find_processes(self._store)
        now = time.monotonic()
        if now - self._heartbeat_at > 3 * self._interval:
            self._healthy_since = now
        self._heartbeat_at = now
        registered_ids = {process.id for process in registered}
        self.deregistered_worker_ids = worker_heartbeats.keys() - registered_ids
        if self.id not in registered_ids:
            logger.warning("This supervisor was declared dead, so it registers again.")
            self.register()
        if (stalled := self._get_stalled_parts()) != self._details.stalled:
            details = msgspec.structs.replace(self._details, stalled=stalled)
            processes.update_details(self._store, self.id, details)
            self._details = details
            if stalled:
                logger.warning("No progress in %s.", escape_control_characters(", ".join(stalled)))
        with self._recovery_lock:
            self._recover_exited_workers()
        self._remove_dead_peers(registered)
        # In chunks: each emits a signal, and slow receivers must not delay the heartbeat.
        orphans = processes.find_orphaned_rows(self._store, _ORPHAN_CHUNK_SIZE)
        crashed = Outcome("crashed")
        recovered = [self._recover(w, dict.fromkeys(rows, crashed)) for w, rows in orphans.items()]
        queues = claims.find_ready_queues(self._store, "isolated").queues
        has_isolated_jobs = any(matches_queue(self._details.queues, name) for name in queues)
        self.must_isolate_serially = has_isolated_jobs and crashes.have_crashed_together(
            self._store
        )
        self.has_isolated_jobs = has_isolated_jobs
        if now > self._warn_at:
            self._warn_at = now + _WARNING_INTERVAL
            self._warn_unserved_queues(registered)
        return 0 if any(recovered) else self._interval

    def deregister(self) -> None:
        deadline = time.monotonic() + _LOCK_TIMEOUT
        with self._recovery_lock:
            self._recover_exited_workers()
            # A worker that was killed during a write briefly keeps its row locks.
            while self._pending_recoveries and time.monotonic() < deadline:
                time.sleep(0.01)
                self._recover_exited_workers()
        processes.delete_processes(self._store, [self.id])

    def _recover_exited_workers(self) -> None:
        for _ in range(len(self._pending_recoveries)):
            worker_id, job_outcomes, loss = self._pending_recoveries[0]
            rows = claims.find_claimed_rows(self._store, worker_id)
            if loss:
                lost_workers.record_lost_workers(self._store, [loss._replace(job_count=len(rows))])
            row_outcomes = {row: job_outcomes.get(row, _REQUEUE_OUTCOME) for row in rows}
            if self._recover(worker_id, row_outcomes):
                processes.delete_processes(self._store, [worker_id])
                self._pending_recoveries.popleft()
            else:
                self._pending_recoveries.rotate(-1)

    def _recover(self, worker_id: int, job_outcomes: Mapping[int, Outcome]) -> bool:
        """Record `job_outcomes`. Return False if the app has one of the rows locked."""
        is_complete = True
        for chunk in batched(job_outcomes.items(), 500, strict=False):
            is_complete &= not record_outcomes(self._context, worker_id, dict(chunk))
        return is_complete

    def _remove_dead_peers(self, registered: Sequence[Process]) -> None:
        peers = [p for p in registered if p.supervisor_id is None and p.id != self.id]
        previous, self._last_seen = self._last_seen, {}
        alive_ids = {self.id}
        for peer in peers:
            heartbeat, since = previous.get(peer.id, (None, 0))
            since = since if heartbeat == peer.heartbeat_at else self._heartbeat_at
            self._last_seen[peer.id] = peer.heartbeat_at, since
            silence = self._heartbeat_at - max(since, self._healthy_since)
            if silence > self._threshold or liveness_lock.is_proven_dead(peer.id):
                hostname = escape_control_characters(peer.hostname)
                logger.warning("Supervisor %d on %s is dead.", peer.pid, hostname)
            else:
                alive_ids.add(peer.id)
        if dead := [p for p in registered if (p.supervisor_id or p.id) not in alive_ids]:
            losses = [self._describe_loss(process) for process in dead if process.supervisor_id]
            lost_workers.record_lost_workers(self._store, losses)
            dead_ids = [process.id for process in dead]
            processes.delete_processes(self._store, dead_ids)
            for process_id in dead_ids:
                liveness_lock.remove_lock_file(process_id)

    def _describe_loss(self, worker: Process) -> LostWorker:
        job_count = len(claims.find_claimed_rows(self._store, worker.id))
        reason, now = "its supervisor died or stopped responding", self._store.now()
        return LostWorker(
            worker.id, worker.hostname, worker.pid, now, reason, job_count, worker.details.queues
        )

    def _warn_unserved_queues(self, registered: Sequence[Process]) -> None:
        patterns = set(self._details.queues).union(*(p.details.queues for p in registered))
        ready_queues = claims.find_ready_queues(self._store).queues
        unserved = {queue for queue in ready_queues if not matches_queue(patterns, queue)}
        for queue in unserved - self._unserved_queues:
            logger.warning("Jobs are waiting in the queue %r, which no worker serves.", queue)
        self._unserved_queues = unserved
