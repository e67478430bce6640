"""Builds a job from its payload."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from jobkit import signals
from jobkit.arguments import Call, read_call
from jobkit.arguments.dumping import RECORD_MARK
from jobkit.arguments.loading import Records
from jobkit.core.app_state import AppState
from jobkit.core.contexts import restore_contexts
from jobkit.core.execution.binding import bind_call
from jobkit.payload import Payload

if TYPE_CHECKING:
    from jobkit.core.job import Job

_TAG_MARK = '"$type"'


def instantiate_job(cls: type[Job], payload: Payload) -> Job:
    """A job whose arguments are not loaded yet."""
    job = object.__new__(cls)
    job.job_id, job.args, job.kwargs, job.metadata = payload.job_id, (), {}, {}
    job._payload = payload
    job.priority = payload.priority
    return job


def load_arguments(app_state: AppState, job: Job, payload: Payload) -> None:
    """Load a job that is not going to run here."""
    bind_call(job._definition, call := read_call(payload.arguments))
    job.metadata = app_state.loader.load(call.metadata or {})
    load_values(app_state, job, payload, call)


def enter_job_scope(app_state: AppState, job: Job, payload: Payload, call: Call) -> None:
    """Restore the contexts and the metadata, which may select the tenant of the job's records."""
    if call.contexts:
        job._execution.exit_stack = exit_stack = ExitStack()
        job._contexts = exit_stack.enter_context(restore_contexts(app_state, call.contexts))
    if call.metadata:
        has_tags = _TAG_MARK in payload.arguments
        job.metadata = app_state.loader.load(call.metadata) if has_tags else call.metadata
    if signals.perform_started.has_active_receivers():
        signals.perform_started.emit(app_state.app, job=job, payload=payload)


def load_values(
    app_state: AppState, job: Job, payload: Payload, call: Call, records: Records | None = None
) -> None:
    """`records` are all those that the call references, if they are loaded already."""
    if _TAG_MARK in payload.arguments:
        load = app_state.loader.load
        if records is None and payload.arguments.count(RECORD_MARK) < 2:
            records = {}  # There is nothing to load together.
        if call.kwargs:
            call.args, values = load([list(call.args), [*call.kwargs.values()]], records)
            call.kwargs = dict(zip(call.kwargs, values, strict=True))
        else:
            call.args = load(list(call.args), records)
    job.args, job.kwargs = tuple(call.args), call.kwargs.copy()
