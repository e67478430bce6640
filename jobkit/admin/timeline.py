"""A workflow's history and children, masked for display."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from jobkit.adapters.stored import get_store
from jobkit.admin import workflows
from jobkit.admin.formatting import format_count, format_error, format_relative_time
from jobkit.admin.job_view import DAMAGED, JobView
from jobkit.admin.queries import find_jobs
from jobkit.arguments.masking import format_stored_value
from jobkit.core.app_state import AppState
from jobkit.store.queries import lookup
from jobkit.store.queries.records import to_datetime
from jobkit.store.workflows.entries import read_results
from jobkit.workflow_history import ChildResult, Entry, StoredError, get_child_id

_MAX_BUFFERED_EVENTS = 20
_MAX_SUMMARY_LENGTH = 300


@dataclass(frozen=True, kw_only=True)
class TimelineEntry:
    position: int
    kind: str
    name: str
    state: str
    started_at: datetime
    ended_at: datetime | None
    due_at: datetime | None
    duration: float | None
    #: A step's or a single child's result, or an event's payload.
    result: Any
    error: str | None
    batch_id: str | None
    child_count: int | None
    #: Of the only child, or of a compensation that has started.
    child_id: str | None

    @property
    def summary(self) -> str:
        """The error or the result on one line."""
        text = self.error or ("" if self.result is None else format_stored_value(self.result))
        text = text.partition("\n")[0]
        return text if len(text) <= _MAX_SUMMARY_LENGTH else f"{text[:_MAX_SUMMARY_LENGTH]}…"


@dataclass(frozen=True, kw_only=True)
class Timeline:
    entries: list[TimelineEntry]
    entry_count: int
    #: The entry in which the workflow is suspended, and a sentence that describes it.
    waiting_entry: TimelineEntry | None
    waiting_for: str | None
    event_names: tuple[str, ...]
    #: The name and payload of each event that has been sent and not yet consumed.
    buffered_events: list[tuple[str, Any]]


@dataclass(frozen=True)
class Child:
    job_id: str
    #: None if the child's record has been pruned. Its workflow keeps the other fields.
    job: JobView | None
    state: str
    result: Any
    error: str | None


def read_timeline(
    app_state: AppState, job: JobView, limit: int, before: int | None = None
) -> Timeline | None:
    """Return the last `limit` entries before a position, or None if `job` has no history."""
    # An `end` entry only repeats the job's state.
    history = [e for e in workflows.read_history(app_state, job.record.job_id) if e.kind != "end"]
    if not history and job.workflow_state is None:
        return None
    state = job.workflow_state if job.record.state == "suspended" else None
    waiting = [entry for entry in history if state and entry.position == state.position]
    page = [entry for entry in history if before is None or entry.position < before][-limit:]
    entries = _build_entries(app_state, job, [*page, *waiting])
    waiting_entry = entries.pop() if waiting else None
    events = workflows.list_buffered_events(app_state, job.record.job_id, _MAX_BUFFERED_EVENTS)
    return Timeline(
        entries=entries,
        entry_count=len(history),
        waiting_entry=waiting_entry,
        waiting_for=_describe_wait(app_state, waiting_entry) if waiting_entry else None,
        event_names=state.event_names if state else (),
        buffered_events=[(e.name, job.mask_json(e.payload, e.name)) for e in events],
    )


def read_children(
    app_state: AppState, parent: JobView, batch_id: str, start: int, stop: int
) -> list[Child]:
    """Return the children with an index in [`start`, `stop`)."""
    results = workflows.find_child_results(app_state, batch_id, start, stop)
    job_ids = [get_child_id(batch_id, index) for index in range(start, stop)]
    return _build_children(app_state, parent, job_ids, results)


def _build_children(
    app_state: AppState, parent: JobView, job_ids: Sequence[str], results: dict[str, ChildResult]
) -> list[Child]:
    jobs = {r.job_id: JobView(r, app_state.masker) for r in find_jobs(app_state, job_ids)}
    children = []
    for job_id in job_ids:
        job, result = jobs.get(job_id), results.get(job_id)
        state = job.record.state if job else (result and result.state) or "discarded"
        value = (job or parent).mask_json(result.result) if result else None
        error = result.error_class if result and state != "finished" else None
        if job and job.last_error and state != "finished":
            error = format_error(*job.last_error)
        error = error and parent.redact(error)
        children.append(Child(job_id, job, state, parent.redact_value(value), error))
    return children


def _build_entries(app_state: AppState, job: JobView, entries: list[Entry]) -> list[TimelineEntry]:
    child_ids = {
        entry.batch_id: get_child_id(entry.batch_id, 0)
        for entry in entries
        if entry.batch_id and (entry.child_count or 1) == 1
    }
    batches = read_results(get_store(app_state), list(child_ids)) if child_ids else {}
    results = {result.job_id: result for batch in batches.values() for result in batch}
    children = _build_children(app_state, job, list(child_ids.values()), results)
    by_batch = dict(zip(child_ids, children, strict=True))
    return [_build_entry(app_state, job, e, by_batch.get(e.batch_id or "")) for e in entries]


def _build_entry(
    app_state: AppState, job: JobView, entry: Entry, child: Child | None
) -> TimelineEntry:
    result, error = (child.result, child.error) if child else (None, None)
    if entry.kind == "step" and entry.state in ("caught", "failed"):
        error = DAMAGED
        with suppress(msgspec.DecodeError):
            stored = StoredError.decode(entry.data)
            error = format_error(stored.error_class, job.redact(stored.message))
    elif entry.kind == "step":
        # `fetch_token` returns a secret, but `charge_card` does not return a card.
        result = job.mask_json(entry.data, entry.name.removesuffix("_card"))
    elif entry.kind == "event":
        result = job.mask_json(entry.data, entry.origin)
    # A workflow that is cancelled or discarded leaves its last entry open.
    is_open = entry.state == "waiting" and entry.kind != "compensation"
    abandoned_at = job.record.finished_at if is_open else None
    ended_at = abandoned_at.timestamp() if abandoned_at else entry.ended_at
    has_duration = entry.kind != "compensation"
    return TimelineEntry(
        position=entry.position,
        kind=entry.kind,
        name=(entry.kind == "event" and entry.origin) or entry.name,
        state=job.record.state if abandoned_at else entry.state,
        started_at=datetime.fromtimestamp(entry.started_at, UTC),
        ended_at=to_datetime(ended_at),
        due_at=to_datetime(entry.due_at),
        duration=max((ended_at or app_state.now()) - entry.started_at, 0) if has_duration else None,
        result=result,
        error=error,
        batch_id=entry.batch_id,
        child_count=entry.child_count,
        child_id=child.job_id if child else None,
    )


def _describe_wait(app_state: AppState, entry: TimelineEntry) -> str:
    due = entry.due_at and format_relative_time(entry.due_at, app_state.now())
    if entry.kind == "sleep":
        return f"It sleeps, and resumes {due}."
    if entry.kind == "event":
        timeout = f"The wait times out {due}." if due else "The wait has no timeout."
        return f"It waits for the event {entry.name.replace(', ', ' or ')}. {timeout}"
    open_count = lookup.count_pending_members(get_store(app_state), entry.batch_id or "")
    return f"It waits for {open_count:,} of {format_count(entry.child_count or 1, 'child job')}."
