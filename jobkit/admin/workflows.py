"""Sends events to workflows, skips their sleeps, and reads their histories."""

from functools import partial
from typing import Any

from jobkit.adapters.stored import get_store, get_store_adapter
from jobkit.admin.queries import find_job
from jobkit.core.app_state import AppState
from jobkit.core.enqueue.transaction import (
    get_pending_payloads,
    write_buffer,
    write_now,
    write_with_transaction,
)
from jobkit.core.workflows.events import Event as Event
from jobkit.errors import UnknownJobClass, WorkflowError
from jobkit.orm.transactions import CommitCallback
from jobkit.store.queries.records import normalize_id
from jobkit.store.workflows import entries, events, lookup, operator_actions, wakeups
from jobkit.workflow_history import BufferedEvent, ChildResult, Entry, is_child_batch


def send_event(app_state: AppState, job_id: str, event: Event[Any], payload: object) -> bool:
    """Return whether the workflow was still open."""
    if not isinstance(event, Event):
        raise TypeError(f'send_event() takes an event, such as Event("approved"); got {event!r}.')
    store, adapter, job_id = (
        get_store(app_state),
        get_store_adapter(app_state),
        normalize_id(job_id),
    )
    data, session = event.dump_payload(payload), app_state.session
    transaction, label = session.get_write_transaction(), f"The event {event.name!r}"
    job_id = events.follow_duplicates(store, job_id)
    if job_class := _find_open_job_class(app_state, job_id):
        _check_is_workflow(app_state, job_class)
    elif not _may_be_buffered(app_state, job_id):
        return False
    write = partial(events.insert_event, store, job_id, event.name, data)
    is_inserted = write_with_transaction(transaction, adapter, write, label)
    resume = partial(wakeups.try_process_wakeups, store)
    if transaction:
        transaction.on_commit(CommitCallback(resume, label, app_state.report_uncommitted))
    else:
        resume()
    return is_inserted is not False


def _find_open_job_class(app_state: AppState, job_id: str) -> str | None:
    adapter, session = get_store_adapter(app_state), app_state.session
    transaction = session.get_write_transaction()
    is_shared = transaction is not None and adapter.transaction_support == "same_transaction"
    connection = session.connection() if is_shared else None
    if job_class := events.find_open_job_class(adapter.store, job_id, connection):
        return job_class
    unsent = get_pending_payloads(transaction) if transaction else ()
    return next((payload.job_class for payload in unsent if payload.job_id == job_id), None)


def _may_be_buffered(app_state: AppState, job_id: str) -> bool:
    """Whether the job may be in the outbox or a step's buffer, which the event then follows."""
    adapter, buffer = get_store_adapter(app_state), write_buffer.get()
    is_delayed = adapter.uses_outbox or bool(buffer and buffer[1])
    return is_delayed and find_job(app_state, job_id) is None


def _check_is_workflow(app_state: AppState, job_class: str) -> None:
    try:
        cls = app_state.registry.find_job(job_class)
    except UnknownJobClass:  # It belongs to another service.
        return
    if not cls._is_workflow:
        raise WorkflowError(f"{cls.__name__} is not a Workflow, so it receives no events.")


def skip_sleep(app_state: AppState, job_id: str, position: int) -> bool:
    """End the sleep at `position` now. False unless the workflow is suspended in that sleep."""
    skip = partial(
        operator_actions.skip_sleep, get_store(app_state), normalize_id(job_id), position
    )
    return write_now(get_store_adapter(app_state), skip, "The end of a sleep")


def read_history(app_state: AppState, job_id: str) -> list[Entry]:
    """Unmasked, and empty for a job that is not a workflow."""
    return entries.read_entries(get_store(app_state), normalize_id(job_id))


def has_started_compensation(app_state: AppState, job_id: str) -> bool:
    return lookup.has_started_compensation(get_store(app_state), normalize_id(job_id))


def list_buffered_events(app_state: AppState, job_id: str, limit: int) -> list[BufferedEvent]:
    """The oldest events that the workflow has not consumed, unmasked."""
    return lookup.list_events(get_store(app_state), normalize_id(job_id), limit)


def find_parent_id(app_state: AppState, batch_id: str | None) -> str | None:
    """The workflow whose children or compensation form the batch."""
    if batch_id is None or not is_child_batch(batch_id):
        return None
    return lookup.find_parent_id(get_store(app_state), batch_id)


def find_child_results(
    app_state: AppState, batch_id: str, start: int, stop: int
) -> dict[str, ChildResult]:
    """By job id, the unmasked results of the ended children with an index in [start, stop)."""
    return lookup.find_child_results(get_store(app_state), batch_id, start, stop)
