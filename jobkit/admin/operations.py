"""Retry, discard, cancel, reschedule and clear jobs; pause and resume queues."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from jobkit.adapters.stored import get_store, get_store_adapter
from jobkit.admin.queries import JobFilter, find_job
from jobkit.admin.workflows import has_started_compensation
from jobkit.config.durations import Duration
from jobkit.core.app_state import AppState
from jobkit.core.enqueue.transaction import write_now, write_with_transaction
from jobkit.core.options import Options, check_queue
from jobkit.orm.transactions import CommitCallback
from jobkit.store import operations
from jobkit.store.bulk_operations import OPERATIONS as OPERATIONS
from jobkit.store.bulk_operations import build_reschedule_operation
from jobkit.store.connections import Store
from jobkit.store.operations import Cancellation as Cancellation
from jobkit.store.queries import snapshots
from jobkit.store.queries.records import normalize_id, to_datetime
from jobkit.store.queries.snapshots import Snapshot as Snapshot
from jobkit.store.rescheduling import reschedule_jobs


@dataclass(frozen=True)
class OperationResult:
    job_id: str
    done: bool
    message: str


def retry_job(app_state: AppState, job_id: str) -> bool:
    return _apply_operation(app_state, operations.retry_jobs, [normalize_id(job_id)]) == 1


def discard_job(app_state: AppState, job_id: str) -> bool:
    return _apply_operation(app_state, operations.discard_jobs, [normalize_id(job_id)]) == 1


def cancel_job(app_state: AppState, job_id: str) -> Cancellation:
    store, job_id = get_store(app_state), normalize_id(job_id)
    transaction, label = app_state.session.get_write_transaction(), f"The cancel of job {job_id}"
    write = partial(operations.cancel_job, store, job_id)
    if result := write_with_transaction(transaction, get_store_adapter(app_state), write, label):
        return result
    if transaction and (payload := transaction.buffered_payloads.get(job_id)):
        # Mark the payload before it is sent, or a worker could claim it first.
        mark = partial(setattr, payload, "stop", "cancel")
        transaction.on_commit(CommitCallback(mark, label, app_state.report_uncommitted, first=True))
        return "cancelled"
    return operations.predict_cancellation(store, job_id)


def reschedule_job(
    app_state: AppState, job_id: str, wait: Duration = 0, wait_until: datetime | None = None
) -> bool:
    if wait and wait_until is not None:
        raise TypeError("reschedule() takes wait or wait_until, not both.")
    due_at = Options(wait=wait, wait_until=wait_until).get_due_time(app_state.now())
    due_at = max(due_at or 0, app_state.now())  # An earlier time would count as waiting.
    write = partial(reschedule_jobs, get_store(app_state), [normalize_id(job_id)], due_at)
    return write_now(get_store_adapter(app_state), write, "kit.reschedule()") == 1


def pause_queue(app_state: AppState, queue: str) -> None:
    _apply_operation(app_state, operations.pause_queue, check_queue(queue))


def resume_queue(app_state: AppState, queue: str) -> None:
    _apply_operation(app_state, operations.resume_queue, check_queue(queue))


def apply_job_operation(
    app_state: AppState, verb: str, job_id: str, due_at: float | None = None
) -> OperationResult:
    """Retry, discard, cancel or reschedule one job, and describe the result."""
    if verb == "cancel":
        cancellation = cancel_job(app_state, job_id)
        if cancellation == "requested":
            return OperationResult(job_id, True, "It is running, and has been told to stop.")
        is_changed = cancellation == "cancelled"
    elif verb == "reschedule":
        is_changed = reschedule_job(app_state, job_id, wait_until=to_datetime(due_at))
    else:
        is_changed = (retry_job if verb == "retry" else discard_job)(app_state, job_id)
    past_tense = OPERATIONS[verb].past_participle
    if is_changed:
        return OperationResult(job_id, True, f"{past_tense.title()}.")
    if verb == "retry" and has_started_compensation(app_state, job_id):
        return OperationResult(job_id, False, "Not retried: a compensation has started.")
    if record := find_job(app_state, job_id):
        return OperationResult(job_id, False, f"Not {past_tense}: its state is {record.state}.")
    return OperationResult(job_id, False, "There is no such job. It may have been pruned.")


def take_snapshot(app_state: AppState, job_filter: JobFilter) -> Snapshot:
    return snapshots.take_snapshot(get_store(app_state), job_filter)


def apply_bulk_operation(
    app_state: AppState,
    verb: str,
    job_filter: JobFilter,
    snapshot: Snapshot,
    due_at: float | None = None,
) -> Iterator[int]:
    """Change the jobs of `snapshot` that still match. Yield the count of each transaction."""
    operation = OPERATIONS[verb] if due_at is None else build_reschedule_operation(due_at)
    return operation.apply(get_store(app_state), job_filter, snapshot)


def _apply_operation[A, T](
    app_state: AppState, operation: Callable[[Store, A, Connection | None], T], argument: A
) -> T:
    write = partial(operation, get_store(app_state), argument)
    return write_now(get_store_adapter(app_state), write, f"kit.{operation.__name__}()")
