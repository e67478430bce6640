"""Calls a job's `perform` inside its callbacks."""

from collections.abc import Sequence
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from jobkit import signals
from jobkit.core.app_state import AppState, find_app_state
from jobkit.core.callbacks import run_chain
from jobkit.errors import Abort
from jobkit.utils.coroutines import LoopCall, run_if_coroutine
from jobkit.utils.greenlets import is_in_task_greenlet, thread_state

if TYPE_CHECKING:
    from jobkit.core.job import Job


def perform_job(job: Job, app_state: AppState | None) -> Any:
    """Return the job's value, or None if it was aborted."""
    chain = job._definition.perform_chain
    try:
        return run_chain(chain, job, partial(_call_perform, job)) if chain else _call_perform(job)
    except Abort:
        mark_aborted(job, app_state)
        return None


def mark_aborted(job: Job, app_state: AppState | None) -> None:
    job._execution.is_aborted = True
    signals.perform_aborted.emit(app_state and app_state.app, job=job)


def call_perform_chunk(jobs: Sequence[Job]) -> Sequence[Any]:
    """Return one value for each of `jobs`."""
    cls = type(jobs[0])
    values = run_if_coroutine(cls.perform_chunk(list(jobs)))
    if values is None:
        return [None] * len(jobs)
    if not isinstance(values, list | tuple) or len(values) != len(jobs):
        raise TypeError(
            f"{cls.__name__}.perform_chunk must return None, or a list with one result for each "
            f"of its {len(jobs)} jobs."
        )
    return values


def _call_perform(job: Job) -> Any:
    state = job._execution
    state.has_entered_perform = True
    try:
        if job._definition.has_perform_chunk:
            return call_perform_chunk([job])[0]
        value = run_if_coroutine(job.perform(*job.args, **job.kwargs))
    except ExceptionGroup as group:
        if group.split(Abort)[1] is None:
            raise Abort from group
        raise
    if state.steps:
        state.steps.check_awaited()
    return value


def perform_now(job: Job) -> Any:
    job._definition.check_call(job.args, job.kwargs)
    job.executions += 1
    app_state = find_app_state()
    perform = partial(perform_job, job, app_state)
    if app_state and app_state.session.has_async_session and job._definition.is_async:
        perform = partial(_perform_with_async_session, job, app_state)
    if app_state and app_state.session.is_thread_scoped:
        context, session = copy_context(), app_state.session
        context.run(thread_state.set, partial(session.override_session, session.get()))
        value = context.run(perform)
    else:
        value = perform()
    if (state := vars(job).pop("_execution", None)) and state.retry_options:
        job._options = state.retry_options
        job.enqueue()
    return value


def _perform_with_async_session(job: Job, app_state: AppState) -> Any:
    """The job shares the `AsyncSession` of an async job that calls it."""
    if not is_in_task_greenlet():
        return LoopCall().run(partial(_perform_with_async_session, job, app_state))
    with app_state.session.open_async_session():
        return perform_job(job, app_state)
