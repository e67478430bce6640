"""The status of queues and workers, with warnings."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from jobkit.adapters.outbox import get_outbox_backlog
from jobkit.adapters.stored import get_store
from jobkit.admin.formatting import format_count, format_duration, format_relative_time
from jobkit.admin.queries import count_retrying_jobs
from jobkit.config.queue_file import matches_queue
from jobkit.core.app_state import AppState
from jobkit.store import processes
from jobkit.store.lost_workers import RETENTION_SECONDS, find_lost_workers
from jobkit.store.queries import statistics
from jobkit.store.queries.records import STATES, Progress, State
from jobkit.store.queries.row_mapping import read_progress
from jobkit.store.queries.statistics import QueueStatistics

_MAX_LISTED_NAMES = 5  # Per warning.
_LOST_WARNING_PERIOD = 3600
_OUTBOX_WARNING_AGE = 60  # Seconds. A worker relays an entry well before this.


@dataclass(frozen=True)
class RunningJob:
    job_id: str
    job_class: str
    progress: Progress | None


@dataclass(frozen=True)
class WorkerStatus:
    worker_id: int
    hostname: str
    pid: int
    queues: tuple[str, ...]
    threads: int
    started_at: datetime
    heartbeat_at: datetime
    alive: bool
    jobs: list[RunningJob]


@dataclass(frozen=True)
class QueueStatus:
    name: str
    ready: int
    running: int
    scheduled: int
    blocked: int
    #: The longest wait of a ready job, in seconds.
    oldest_wait: float | None
    paused: bool
    #: The number of live workers that serve the queue.
    workers: int

    @property
    def is_unserved(self) -> bool:
        """Whether the queue has waiting jobs and no worker, and is not paused."""
        waiting_count = self.ready + self.scheduled + self.blocked
        return bool(waiting_count) and not (self.workers or self.paused)


@dataclass(frozen=True)
class LostWorkerStatus:
    hostname: str
    pid: int
    queues: tuple[str, ...]
    lost_at: datetime
    reason: str
    #: The jobs that it had claimed.
    job_count: int


@dataclass(frozen=True)
class OutboxStatus:
    job_count: int
    #: In seconds. None if the outbox is empty.
    oldest_age: float | None


@dataclass(frozen=True)
class Status:
    counts: dict[State, int]
    #: The states that have more jobs than `counts` says.
    capped: list[State]
    #: Waiting jobs that have had an error. `counts` includes them under their states.
    retrying: int
    queues: list[QueueStatus]
    workers: list[WorkerStatus]
    #: Those of the last day, newest first.
    lost_workers: list[LostWorkerStatus]
    outbox: OutboxStatus
    warnings: list[str]


def read_status(app_state: AppState) -> Status:
    summary, workers = statistics.collect_statistics(get_store(app_state)), read_workers(app_state)
    live_workers = [worker for worker in workers if worker.alive]
    served_names = {
        name for worker in live_workers for name in worker.queues if not name.endswith("*")
    }
    queues = [
        _build_queue_status(
            name, summary.queues.get(name, QueueStatistics()), live_workers, app_state.now()
        )
        for name in sorted({*summary.queues, *served_names})
    ]
    counts = {state: summary.get_capped_count(state) for state in STATES}
    lost, outbox = read_lost_workers(app_state), read_outbox(app_state)
    return Status(
        counts={state: job_count for state, (job_count, _) in counts.items()},
        capped=[state for state, (_, is_capped) in counts.items() if is_capped],
        retrying=count_retrying_jobs(app_state),
        queues=queues,
        workers=workers,
        lost_workers=lost,
        outbox=outbox,
        warnings=[
            *_build_worker_warnings(queues, workers),
            *_build_lost_worker_warnings(lost, time.time()),
            *_build_supervisor_warnings(app_state),
            *build_outbox_warnings(outbox),
        ],
    )


def read_workers(app_state: AppState) -> list[WorkerStatus]:
    return [
        WorkerStatus(
            worker_id=process.id,
            hostname=process.hostname,
            pid=process.pid,
            queues=process.details.queues,
            threads=process.details.threads,
            started_at=datetime.fromtimestamp(process.started_at, UTC),
            heartbeat_at=datetime.fromtimestamp(process.heartbeat_at, UTC),
            alive=time.time() - process.heartbeat_at < app_state.settings.alive_threshold,
            jobs=[
                RunningJob(j.job_id, j.job_class, read_progress(j.progress))
                for j in process.activity
            ],
        )
        for process in processes.find_processes(get_store(app_state))
        if process.supervisor_id is not None
    ]


def read_lost_workers(app_state: AppState) -> list[LostWorkerStatus]:
    since = time.time() - RETENTION_SECONDS
    return [
        LostWorkerStatus(
            w.hostname,
            w.pid,
            w.queues,
            datetime.fromtimestamp(w.lost_at, UTC),
            w.reason,
            w.job_count,
        )
        for w in find_lost_workers(get_store(app_state), since)
    ]


def read_outbox(app_state: AppState) -> OutboxStatus:
    backlog = get_outbox_backlog(app_state)
    return OutboxStatus(backlog.job_count, backlog.oldest_age)


def build_outbox_warnings(outbox: OutboxStatus) -> Iterator[str]:
    if (age := outbox.oldest_age or 0) > _OUTBOX_WARNING_AGE:
        yield (
            f"The outbox holds {format_count(outbox.job_count, 'unsent job')}, for up to "
            f"{format_duration(age)}. Check that a worker runs and can reach the queue."
        )


def _build_lost_worker_warnings(workers: list[LostWorkerStatus], now: float) -> Iterator[str]:
    if recent := [w for w in workers if now - w.lost_at.timestamp() < _LOST_WARNING_PERIOD]:
        latest, others = recent[0], format_count(len(recent) - 1, "other")
        yield (
            f"Lost the worker {latest.hostname}:{latest.pid} "
            f"{format_relative_time(latest.lost_at, now)}, with "
            f"{format_count(latest.job_count, 'claimed job')}: {latest.reason}."
            + (f" Also lost in the last hour: {others}." if recent[1:] else "")
        )


def _build_supervisor_warnings(app_state: AppState) -> Iterator[str]:
    for process in processes.find_processes(get_store(app_state)):
        if parts := process.details.stalled:
            yield f"On {process.hostname}:{process.pid}, no progress by {_format_names([*parts])}."


def _build_queue_status(
    name: str, summary: QueueStatistics, live_workers: list[WorkerStatus], now: float
) -> QueueStatus:
    return QueueStatus(
        name=name,
        ready=summary.counts["ready"],
        running=summary.counts["running"],
        scheduled=summary.counts["scheduled"],
        blocked=summary.counts["blocked"],
        oldest_wait=None if summary.waiting_since is None else max(now - summary.waiting_since, 0),
        paused=summary.paused,
        workers=sum(matches_queue(worker.queues, name) for worker in live_workers),
    )


def _build_worker_warnings(queues: list[QueueStatus], workers: list[WorkerStatus]) -> list[str]:
    warnings = []
    unserved = [queue for queue in queues if queue.is_unserved]
    if unserved:
        waiting = format_count(sum(q.ready + q.scheduled + q.blocked for q in unserved), "job")
        max_wait = max(queue.oldest_wait or 0 for queue in unserved)
        warnings.append(
            f"No live worker serves the {'queue' if len(unserved) == 1 else 'queues'} "
            f"{_format_names([queue.name for queue in unserved])}, with {waiting} waiting"
            f"{f' for up to {format_duration(max_wait)}' if max_wait >= 1 else ''}. "
            "Start one with `jobkit work`."
        )
    if unresponsive := [f"{w.hostname}:{w.pid}" for w in workers if not w.alive]:
        warnings.append(
            f"No heartbeat from {_format_names(unresponsive)}. "
            "A running supervisor will release their jobs to other workers."
        )
    return warnings


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )
