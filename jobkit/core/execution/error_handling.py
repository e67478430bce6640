"""Applies a job's error rules to produce its `Outcome`."""

import msgspec

from jobkit import signals
from jobkit.arguments import dump_value
from jobkit.core.app_state import AppState, build_uncommitted_error
from jobkit.core.callbacks import run_chain
from jobkit.core.enqueue.payloads import replace_arguments, update_call
from jobkit.core.execution.error_reports import build_error_report
from jobkit.core.execution.error_rules import Discard, Rescue, Retry, find_rule, get_members
from jobkit.core.execution.run import JobStartError
from jobkit.core.execution.state import ExecutionState
from jobkit.core.options import Options
from jobkit.errors import (
    Abort,
    DeserializationError,
    MissingDefinition,
    SerializationError,
    UncommittedChanges,
)
from jobkit.orm.transactions import Transaction
from jobkit.orm.transient_errors import is_read_only_error, is_transient_error
from jobkit.payload import Outcome, Payload, to_json
from jobkit.utils.coroutines import run_if_coroutine

UNKNOWN_CLASS_TIMEOUT = 3600

# About 17 minutes of attempts, each of which also waits for the queue's own database.
_TRANSIENT_ERROR_RULE = Retry(
    (), "jobkit.failures._Outage", wait=lambda attempt: min(0.1 * 2**attempt, 60), attempts=25
)


def handle_error(app_state: AppState, state: ExecutionState, error: BaseException) -> Outcome:
    """Apply the job's rules to `error`. An error in a handler fails the job."""
    if isinstance(error, MissingDefinition) and (state.call is None or state.has_checkpoints):
        return build_missing_definition_outcome(app_state, state.payload, error)
    try:
        outcome = _apply_rules(app_state, state, error)
        if outcome.kind in ("failed", "discarded"):
            _run_discard_callbacks(state, error)
        if outcome.kind == "failed":  # For a manual retry.
            outcome.arguments = _dump_changed_metadata(state)
        check_uncommitted_jobs(app_state)
    except BaseException as handler_error:
        app_state.session.discard()
        return build_failed_outcome(app_state, state.payload, handler_error)
    return outcome


def check_uncommitted_jobs(app_state: AppState) -> None:
    if (transaction := app_state.session.get_transaction()) and (
        labels := transaction.get_pending_labels()
    ):
        raise build_uncommitted_error(labels)


def check_uncommitted_work(transaction: Transaction, state: ExecutionState) -> None:
    if labels := transaction.get_pending_labels():
        raise build_uncommitted_error(labels)
    if not state.is_aborted and (names := transaction.get_uncommitted_changes()):
        raise UncommittedChanges(
            f"{type(state.job).__name__} returned with uncommitted changes to {', '.join(names)}, "
            "which were rolled back. Call commit() or rollback(), or set transactional = True."
        )


def build_failed_outcome(app_state: AppState, payload: Payload, error: BaseException) -> Outcome:
    return Outcome("failed", error=build_error_report(app_state, payload, error), exception=error)


def _apply_rules(app_state: AppState, state: ExecutionState, error: BaseException) -> Outcome:
    job, outcome = state.job, build_failed_outcome(app_state, state.payload, error)
    is_transient = any(map(is_transient_error, get_members(error)))
    if any(map(is_read_only_error, get_members(error))) and (engine := app_state.session.engine):
        engine.dispose()  # After a failover, its idle connections lead to the former primary.
    # Rules do not apply before the job starts: an outage must not look like a deleted record.
    is_unstarted = is_transient and isinstance(error, DeserializationError | JobStartError)
    is_repeatable = job.transactional or (state.has_checkpoints and job.rerun_after_crash)
    match (
        None
        if is_unstarted or isinstance(error, UncommittedChanges)
        else find_rule(type(job), error)
    ):
        case Retry() as rule, cause:
            _apply_retry_rule(app_state, state, rule, cause, outcome)
        case Discard(then=then), cause:
            if then:
                run_if_coroutine(then(job, cause))
            outcome.kind = "discarded"
            signals.discarded.emit(app_state.app, job=job, error=outcome.error)
        case Rescue(method=method), cause:
            # What a failed `perform` changed in place is rolled back with its other work.
            arguments = _try_dump_arguments(state)
            run_if_coroutine(getattr(job, method)(cause))
            state.saves_arguments = state.saves_arguments and (
                arguments != _try_dump_arguments(state)
            )
            outcome.kind = "finished"
        case _ if is_unstarted or (is_transient and is_repeatable):
            _apply_retry_rule(app_state, state, _TRANSIENT_ERROR_RULE, error, outcome)
    if state.retry_options and outcome.kind != "discarded":
        return build_retry_outcome(app_state, state, outcome)
    return outcome


def _apply_retry_rule(
    app_state: AppState, state: ExecutionState, rule: Retry, error: BaseException, outcome: Outcome
) -> None:
    attempts = _decode_attempts(state.payload)
    attempt = attempts[rule.counter_key] = int(attempts.get(rule.counter_key, 0)) + 1
    if rule.attempts is None or attempt < rule.attempts:
        delay = rule.compute_delay(attempt, error)
        state.retry_options = Options(delay, None, rule.queue, rule.priority)
        state.saves_arguments = False
        outcome.attempts = to_json(attempts)
        return
    signals.retry_stopped.emit(app_state.app, job=state.job, error=outcome.error)
    if rule.then:
        run_if_coroutine(rule.then(state.job, error))


def build_retry_outcome(app_state: AppState, state: ExecutionState, outcome: Outcome) -> Outcome:
    """Turn `outcome` into a retry. As in Rails, the job's enqueue callbacks run."""
    job, options, now, error = state.job, state.retry_options, app_state.now(), outcome.exception
    assert options
    try:
        # The callbacks need the job's arguments, and may need the database that is unavailable.
        if not (isinstance(error, DeserializationError) or is_transient_error(error)):
            run_chain(job._definition.enqueue_chain, job, lambda: None)
    except Abort:
        outcome.kind = "discarded"
        return outcome
    outcome.kind, outcome.arguments = "retry", _dump_changed_call(state)
    outcome.retry_at = max(options.get_due_time(now) or now, now)
    outcome.queue = options.queue and app_state.queue_names[options.queue]
    outcome.priority = options.priority
    wait = outcome.retry_at - now
    signals.retry_scheduled.emit(app_state.app, job=job, wait=wait, error=outcome.error)
    return outcome


def _dump_changed_call(state: ExecutionState) -> str | None:
    """The stored call for the job's next run, or None if it is unchanged."""
    job, call = state.job, state.call
    if call is None:
        return None
    is_reassigned = (
        [*map(id, job.args)] != [*map(id, call.args)]
        or job.kwargs.keys() != call.kwargs.keys()
        or any(value is not call.kwargs[name] for name, value in job.kwargs.items())
    )
    if not (is_reassigned or state.saves_arguments):
        return _dump_changed_metadata(state)
    arguments = replace_arguments(job, state.payload)
    return None if arguments == state.payload.arguments else arguments


def _dump_changed_metadata(state: ExecutionState) -> str | None:
    job, stored = state.job, state.payload.arguments
    if state.call is None or (not job.metadata and state.call.metadata is None):
        return None
    try:
        metadata = msgspec.Raw(dump_value(job.metadata, "the metadata"))
    except SerializationError as error:  # It must not replace the job's own error.
        job.logger.warning("The next run gets the former metadata. %s", error)
        return None
    arguments = update_call(stored, metadata=metadata)
    return None if arguments == stored else arguments


def _try_dump_arguments(state: ExecutionState) -> str | None:
    try:
        return dump_value([state.job.args, state.job.kwargs], "the arguments")
    except SerializationError:
        return None


def _run_discard_callbacks(state: ExecutionState, error: BaseException) -> None:
    """Every callback runs, even if one raises. The last such error is then raised."""
    job, last_error = state.job, None
    for callback in job._definition.discard_chain:
        try:
            if callback.applies_to(job):
                run_if_coroutine(getattr(job, callback.name)(error))
        except Exception as callback_error:
            last_error = callback_error
    if last_error:
        raise last_error


def build_missing_definition_outcome(
    app_state: AppState, payload: Payload, error: Exception
) -> Outcome:
    """Retry for `UNKNOWN_CLASS_TIMEOUT`: in a rolling deploy, another worker may run the job."""
    outcome = build_failed_outcome(app_state, payload, error)
    outcome.executed, now, attempts = False, app_state.now(), _decode_attempts(payload)
    elapsed = now - attempts.setdefault("class missing since", now)
    if elapsed < UNKNOWN_CLASS_TIMEOUT:
        outcome.kind, outcome.attempts = "retry", to_json(attempts)
        outcome.retry_at = now + min(max(elapsed / 2, 2), 60)
        if elapsed:
            outcome.error = None  # It would repeat the first report.
    signals.class_missing.emit(app_state.app, payload=payload, outcome=outcome)
    return outcome


def _decode_attempts(payload: Payload) -> dict[str, float]:
    return msgspec.json.decode(payload.attempts or "{}", type=dict[str, float])
