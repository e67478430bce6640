"""Runs one job for any adapter: takes a `Payload`, and returns an `Outcome`.

An async job takes the same path, in the greenlet of its task. `chunked` composes the same stages.
"""

import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context
from functools import partial
from typing import Any, cast

import msgspec

from jobkit import signals
from jobkit.arguments import Call, dump_value, read_call
from jobkit.core.app_state import AppState
from jobkit.core.execution import error_handling
from jobkit.core.execution.binding import bind_call
from jobkit.core.execution.error_rules import find_member
from jobkit.core.execution.loading import enter_job_scope, load_values
from jobkit.core.execution.loading import instantiate_job as instantiate_job
from jobkit.core.execution.loading import load_arguments as load_arguments
from jobkit.core.execution.performing import perform_job
from jobkit.core.execution.run import Run
from jobkit.core.execution.state import ExecutionState
from jobkit.errors import (
    ForcedInterrupt,
    Interrupt,
    JobExpired,
    JobTimeout,
    SerializationError,
    UnknownJobClass,
)
from jobkit.payload import FINISHED, Outcome, Payload, to_json
from jobkit.utils.coroutines import LoopCall
from jobkit.utils.greenlets import is_in_task_greenlet, thread_state
from jobkit.utils.logging import logger
from jobkit.workflow_history import can_have_duplicates, is_child_batch


def execute(payload: Payload, run: Run) -> Outcome:
    """Run a job in a new app context, with a new session and no request. Never raises."""
    # An empty context hides the caller's request, and isolates each job's context variables.
    return Context().run(_execute_in_app_context, run.app_state, payload, run)


def create_task_context(app_state: AppState) -> Context:
    """The context for a task that calls `execute`."""
    context = Context()
    if app_state.session.is_thread_scoped:
        context.run(thread_state.set, app_state.session.create_thread_state())
    return context


def _execute_in_app_context(app_state: AppState, payload: Payload, run: Run) -> Outcome:
    outcome = None
    try:
        with app_state.create_job_context():
            state = create_state(app_state, payload, run)
            if isinstance(state, Outcome):
                outcome = state
            elif not (app_state.session.has_async_session and state.job._definition.is_async):
                outcome = _execute(app_state, state, run)
            elif is_in_task_greenlet():
                with app_state.session.open_async_session():
                    outcome = _execute(app_state, state, run)
            else:
                outcome = _execute_on_loop(payload, run)
    except Exception as error:
        if outcome is None:
            return error_handling.build_failed_outcome(app_state, payload, error)
        logger.exception("The app's teardown failed after job %s", payload.job_id)
    return outcome


def _execute(app_state: AppState, state: ExecutionState, run: Run) -> Outcome:
    job, started_at = state.job, time.perf_counter()
    try:
        try:
            call = begin_attempt(app_state, state, run)
            load_values(app_state, job, state.payload, call)
            state.call = call
            if state.stop_reason:  # An earlier run had to be killed; its error rules apply now.
                raise Interrupt
            if job.transactional:
                with app_state.session.forbid_transaction_end():
                    value = perform_job(job, app_state)
            else:
                value = perform_job(job, app_state)
        finally:
            run.end()
        outcome = _complete_attempt(app_state, state, run, value)
    except BaseException as error:  # A job's `sys.exit()` fails that job, not its worker.
        app_state.session.discard()
        outcome = handle_exception(app_state, state, error)
    return end_attempt(app_state, state, outcome, started_at)


def create_state(app_state: AppState, payload: Payload, run: Run) -> ExecutionState | Outcome:
    """Return an `Outcome` if the job must not start."""
    if payload.stop == "cancel":
        return Outcome("cancelled", executed=False)
    try:
        job = instantiate_job(app_state.registry.find_job(payload.job_class), payload)
    except UnknownJobClass as error:
        return error_handling.build_missing_definition_outcome(app_state, payload, error)
    state = ExecutionState(job, payload, run, job._definition.timeout, payload.stop)
    job._execution, job.executions = state, payload.executions + 1
    if payload.expires_at is None or payload.executions or payload.steps:
        return state
    if app_state.now() < payload.expires_at:
        return state
    expired = JobExpired("The job did not start before it expired.")
    outcome = error_handling.build_failed_outcome(app_state, payload, expired)
    outcome.kind, outcome.executed = "discarded", False
    signals.discarded.emit(app_state.app, job=job, error=outcome.error)
    return outcome


def begin_attempt(app_state: AppState, state: ExecutionState, run: Run) -> Call:
    """Start the job's timeout and enter its contexts. The caller must call `run.end`."""
    call = read_call(state.payload.arguments)
    bind_call(state.job._definition, call)
    state.timeout = call.timeout or state.timeout
    run.begin(state)
    enter_job_scope(app_state, state.job, state.payload, call)
    return call


def _complete_attempt(app_state: AppState, state: ExecutionState, run: Run, value: Any) -> Outcome:
    if state.suspension:  # A callback swallowed the interrupt.
        raise Interrupt
    job = state.job
    result = serialize_result(state, value) if job.keep_result or value is not None else None
    if not job.transactional:
        transaction = app_state.session.get_transaction()
        if transaction and (transaction.scopes or transaction.lost_labels):
            error_handling.check_uncommitted_work(transaction, state)
    elif state.retry_options or state.is_aborted:
        app_state.session.discard()
    else:
        run.complete(state, result)
    return build_outcome(app_state, state, result)


def build_outcome(app_state: AppState, state: ExecutionState, result: str | None) -> Outcome:
    """The outcome of a job that has returned."""
    if state.retry_options:
        return error_handling.build_retry_outcome(app_state, state, Outcome("retry"))
    if state.is_aborted and state.job._is_workflow:  # It is incomplete, so it must compensate.
        return Outcome("discarded")
    if result is None:
        return FINISHED
    if is_child_batch(state.payload.batch_id) and not (state.job.keep_result or state.payload.flow):
        return Outcome("finished", child_result=result)
    return Outcome("finished", result=result)


def serialize_result(state: ExecutionState, value: Any) -> str | None:
    """The result as JSON, if the job keeps it or a workflow may need it."""
    if state.job.keep_result or is_child_batch(state.payload.batch_id):
        return dump_value(value, "the job's result")
    if can_have_duplicates(state.payload.flow):  # A workflow's child may have merged into it.
        with suppress(SerializationError):
            return dump_value(value, "the job's result")
    return None


def handle_exception(app_state: AppState, state: ExecutionState, error: BaseException) -> Outcome:
    """The outcome of a job that has raised `error`. Its session must have been rolled back."""
    if (interrupt := find_member(error, Interrupt)) is None:
        return error_handling.handle_error(app_state, state, error)
    if state.stop_reason == "timeout":
        message = f"{type(state.job).__name__} ran past its timeout of {state.timeout:g} seconds."
        timeout = JobTimeout(message).with_traceback(interrupt.__traceback__)
        return error_handling.handle_error(app_state, state, timeout)
    if state.stop_reason == "cancel":
        return Outcome("cancelled")
    if state.suspension:
        return state.suspension
    is_forced = isinstance(interrupt, ForcedInterrupt)
    return Outcome("abandoned" if is_forced else "interrupted", executed=False)


def end_attempt(
    app_state: AppState, state: ExecutionState, outcome: Outcome, started_at: float
) -> Outcome:
    if state.exit_stack:  # After the error handlers, whose jobs inherit the contexts too.
        exit_contexts(state.exit_stack, state.payload)
    if state.progress or state.steps:
        unsaved_state = state.steps.unsaved_state if state.steps else outcome.steps
        outcome = msgspec.structs.replace(outcome, progress=state.progress, steps=unsaved_state)
    job = state.job
    if outcome is not FINISHED or signals.performed.has_active_receivers():
        elapsed = time.perf_counter() - started_at
        signals.performed.emit(
            app_state.app, job=job, payload=state.payload, outcome=outcome, seconds=elapsed
        )
    del job._execution  # Breaks the reference cycle, so the job is freed without a collection.
    return outcome


def exit_contexts(exit_stack: ExitStack, payload: Payload) -> None:
    try:
        exit_stack.close()
    except Exception:  # The job's work may be committed, so its outcome stands.
        logger.exception("A context's exit failed after job %s", payload.job_id)


class _ForwardedRun:
    """Serves a job on the event loop with a `Run` whose timeout is bound to the calling thread."""

    def __init__(self, run: Run, loop_call: LoopCall) -> None:
        self._run, self._loop_call = run, loop_call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run, name)

    def begin(self, state: ExecutionState) -> None:
        state.run = self._run
        self._loop_call.call_in_caller(partial(self._run.begin, state))

    def end(self) -> None:
        error = sys.exception()
        try:
            self._loop_call.call_in_caller(self._run.end)
        finally:
            self._loop_call.scope.raise_interrupt(error.__traceback__ if error else None)


def _execute_on_loop(payload: Payload, run: Run) -> Outcome:
    """An `AsyncSession` works only in a task, so the whole run moves there."""
    loop_call = LoopCall()
    work: Callable[[], Outcome] = partial(
        execute, payload, cast("Run", _ForwardedRun(run, loop_call))
    )
    try:
        return create_task_context(run.app_state).run(loop_call.run, work)
    except Interrupt as interrupt:  # The job has ignored an earlier one.
        run.end()
        return error_handling.build_failed_outcome(run.app_state, payload, interrupt)


def report_progress(state: ExecutionState, done: float, total: float | None) -> None:
    state.progress = to_json([_to_number(done), None if total is None else _to_number(total)])
    if state.run:
        state.run.progressed()


def _to_number(value: float) -> float:
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"Progress must be a finite number, not {value!r}.")
    return int(number) if number.is_integer() else number
