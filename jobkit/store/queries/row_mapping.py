"""Maps rows of the jobs table or the history to `JobRecord`s."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import Table, null, select

from jobkit.store import processes
from jobkit.store.connections import Store
from jobkit.store.outcomes import read_errors
from jobkit.store.queries.records import JobRecord, Progress, to_datetime, to_public_state
from jobkit.store.schema import AnyRow, AnySelect, history

#: Deserializes a stored result. It is called only when `JobRecord.result` is read.
type ResultLoader = Callable[[Any], Any]

_COLUMNS = [*history.c.keys(), "blocked_on", "stop", "worker_id"]
_decode_progress = msgspec.json.Decoder(tuple[int | float, int | float | None]).decode


def select_job_columns(table: Table) -> AnySelect:
    """Select the same columns from either table, so that a UNION can read both."""
    return select(*(table.c.get(name, null()).label(name) for name in _COLUMNS))


def build_records(store: Store, rows: Sequence[AnyRow], loader: ResultLoader) -> list[JobRecord]:
    live_progress = {}
    if any(row.state == "running" for row in rows):
        workers = processes.find_processes(store)
        live_progress = {job.job_id: job.progress for worker in workers for job in worker.activity}
    return [_build_record(row, live_progress.get(row.job_id), loader) for row in rows]


def read_progress(stored: str | None) -> Progress | None:
    try:
        return Progress(*_decode_progress(stored or ""))
    except msgspec.DecodeError:
        return None


def _build_record(row: AnyRow, live_progress: str | None, loader: ResultLoader) -> JobRecord:
    is_running = row.state == "running"
    # `executions` is incremented only when the worker records the outcome.
    has_unrecorded_run = is_running or (row.state == "finished" and row.finished_at is None)
    return JobRecord(
        job_id=row.job_id,
        job_class=row.job_class,
        queue_name=row.queue,
        priority=row.priority,
        state=to_public_state(row.state),
        executions=row.executions + has_unrecorded_run,
        errors=read_errors(row.errors),
        progress=read_progress((is_running and live_progress) or row.progress),
        enqueued_at=datetime.fromtimestamp(row.enqueued_at, UTC),
        scheduled_at=to_datetime(row.scheduled_at),
        started_at=to_datetime(row.started_at),
        finished_at=to_datetime(row.finished_at),
        duplicate_of=row.duplicate_of,
        batch_id=row.batch_id,
        blocked_on=row.blocked_on,
        cancel_requested=is_running and row.stop == "cancel",
        worker_id=row.worker_id,
        arguments=row.arguments,
        stored_result=row.result,
        stored_flow=row.flow,
        stored_steps=row.steps,
        _load=loader,
    )
