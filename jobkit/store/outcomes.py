"""Records the outcomes of runs. Each write is fenced by the worker's claim."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, bindparam, select, update

from jobkit.errors import JobTimeout, StoreError, WorkerCrashed
from jobkit.orm.transient_errors import is_data_error
from jobkit.payload import ErrorReport, Outcome, to_json
from jobkit.store import archive, pausing, requeue
from jobkit.store.admission_rules import read_flow
from jobkit.store.connections import Store
from jobkit.store.inserts import get_initial_state
from jobkit.store.schema import CRASHES_TO_FAIL, CRASHES_TO_ISOLATE, ENDED, READY_STATES, jobs
from jobkit.store.signatures import compute_error_fingerprint, compute_record_signature
from jobkit.store.workflows import endings, successes, wakeups
from jobkit.utils.class_names import get_dotted_name

MAX_STORED_ERRORS = 25  # Per job: the first error and the most recent ones.

_MUTABLE = (
    *("state", "due_at", "blocked_on", "scheduled_at", "queue", "priority"),
    *("worker_id", "stop", "crashes", "sealed", "executions", "attempts"),
    *("steps", "progress", "result", "errors", "error_class", "error_fingerprint", "expires_at"),
)
_TEXT_COLUMNS = ("attempts", "steps", "progress", "result", "errors", "error_class")
_IMMUTABLE = ("id", "job_id", "job_class", "flow", "batch_id", "share_key")
_COLUMNS = [jobs.c[name] for name in (*_IMMUTABLE, *_MUTABLE)]
_UPDATE_JOB = update(jobs).where(jobs.c.id == bindparam("row"))


class RecordedOutcomes(NamedTuple):
    locked: list[int]  # Rows that the app has locked. The caller retries them.
    crashed: list[tuple[str, str, str]]  # The id, class and new state of each job that crashed.


def record_outcomes(
    store: Store, worker_id: int, outcomes: Mapping[int, Outcome]
) -> RecordedOutcomes:
    """Record an outcome for each row. One that the database rejects fails only its own job."""
    try:
        outcomes = _archive_children(store, worker_id, outcomes)
        return _write_outcomes(store, worker_id, outcomes) if outcomes else RecordedOutcomes([], [])
    except StoreError as error:
        if not is_data_error(error):
            raise
        failure = StoreError(f"The outcome of this run could not be stored. {error}")
    if len(outcomes) == 1:
        report = build_report(failure, 1, store.now())
        failed = dict.fromkeys(outcomes, Outcome("failed", error=report))
        return _write_outcomes(store, worker_id, failed)
    results = [record_outcomes(store, worker_id, dict([item])) for item in outcomes.items()]
    return RecordedOutcomes(*([*chain(*parts)] for parts in zip(*results, strict=True)))


def _archive_children(
    store: Store, worker_id: int, outcomes: Mapping[int, Outcome]
) -> Mapping[int, Outcome]:
    """Archive the successes of workflows' children in bulk. Return the other outcomes."""
    results = {
        row: outcome.child_result
        for row, outcome in outcomes.items()
        if outcome.child_result and not outcome.progress
    }
    archived = successes.archive_successes(store, worker_id, results) if results else ()
    return {row: outcome for row, outcome in outcomes.items() if row not in archived}


def _write_outcomes(
    store: Store, worker_id: int, outcomes: Mapping[int, Outcome]
) -> RecordedOutcomes:
    """Use one transaction, which skips locked rows."""
    dialect, now = store.dialect, store.now()
    is_owned = (dialect.match_rows(list(outcomes)), jobs.c.worker_id == worker_id)
    with store.transaction() as connection:
        rows = connection.execute(dialect.lock_rows(select(*_COLUMNS).where(*is_owned))).all()
        changes = [(job, _apply_outcome(job, outcomes[job.id], now)) for job in rows]
        if changes:
            connection.execute(
                _UPDATE_JOB, [{"row": job.id, **_encode_text(store, new)} for job, new in changes]
            )
        for job in rows:
            if arguments := outcomes[job.id].arguments:
                call = {"arguments": store.escape_json(arguments)}
                call_signature = {"record_signature": compute_record_signature(arguments)}
                connection.execute(_UPDATE_JOB, {"row": job.id, **call, **call_signature})
        ended = [
            archive.TerminalJob(job.id, new["state"], job.flow, job.batch_id)
            for job, new in changes
            if new["state"] in ENDED
        ]
        has_wakeups = archive.archive_jobs(store, connection, ended)
        # An event or the last child may have arrived since the workflow looked.
        suspended = [job.job_id for job, new in changes if new["state"] == "suspended"]
        endings.request_wakeups(connection, suspended)
        _release_slots(store, connection, [(job.id, new) for job, new in changes if job.flow])
        # A retry that has a delay moves to the back when it falls due.
        retried = [
            job.id
            for job, new in changes
            if outcomes[job.id].kind in ("retry", "suspended")
            and new["state"] not in (*ENDED, "scheduled", "suspended")
        ]
        requeue.move_to_back(store, connection, sorted(retried))
        has_skipped = len(rows) < len(outcomes)
        locked = list(connection.scalars(select(jobs.c.id).where(*is_owned))) if has_skipped else []
    if has_wakeups or suspended:
        wakeups.try_process_wakeups(store)
    if len(ended) + len(suspended) < len(changes):
        store.notify_workers()
    crashed = [
        (job.job_id, job.job_class, new["state"])
        for job, new in changes
        if new["crashes"] > job.crashes
    ]
    return RecordedOutcomes(locked, crashed)


def _release_slots(
    store: Store, connection: Connection, changes: list[tuple[int, dict[str, Any]]]
) -> None:
    """A requeued job keeps its slot only if it is ready, and its queue is not paused."""
    rows = [row for row, new in changes if new["state"] not in (*ENDED, *READY_STATES)]
    archive.release_holds(store, connection, rows, ("limit", "rate"))
    for queue in {new["queue"] for _, new in changes if new["state"] in READY_STATES}:
        pausing.add_wakeups(store, connection, queue, is_pause=False)


def _apply_outcome(job: Row[*tuple[Any, ...]], outcome: Outcome, now: float) -> dict[str, Any]:
    """Return the job's column values after `outcome`."""
    new = {name: getattr(job, name) for name in _MUTABLE}
    new |= {"worker_id": None, "sealed": False, "stop": None}
    if job.state == "finished":  # Its transaction committed, which overrides `outcome`.
        return new | {"executions": job.executions + 1, "progress": outcome.progress}
    if outcome.kind == "crashed" or (outcome.kind == "abandoned" and job.sealed):
        outcome = _build_crash_outcome(job, now)
        new["crashes"] += 1
    elif outcome.kind == "timed_out" and job.stop == "timeout":
        message = "The job and its error handlers exceeded the job's timeout."
        outcome = Outcome(
            "failed", error=build_report(JobTimeout(message), job.executions + 1, now)
        )
    elif outcome.kind == "retry":
        new |= {"crashes": 0, "scheduled_at": outcome.retry_at}
    for name in ("queue", "priority", "attempts", "steps", "progress", "result"):
        if (value := getattr(outcome, name)) is not None:
            new[name] = value
    new["result"] = outcome.child_result or new["result"]
    new["executions"] += outcome.executed
    if new["executions"] or new["steps"]:
        new["expires_at"] = None
    if outcome.error:
        new |= add_error(job.errors, outcome.error)
    if outcome.kind in ENDED:
        return new | {"state": outcome.kind}
    if job.stop == "cancel":
        return new | {"state": "cancelled"}
    if outcome.kind == "suspended":
        new["crashes"] = 0
        if outcome.retry_at is None or outcome.retry_at > now:
            return new | {"state": "suspended", "due_at": outcome.retry_at}
    if outcome.kind == "timed_out" or (job.stop and outcome.kind != "retry"):
        new["stop"] = "timeout"  # The next worker applies the error rules and skips `perform`.
    # A run that was cut short keeps its slot, so that no waiter overtakes it. A rate counts starts.
    keeps_slot = outcome.kind not in ("retry", "suspended") and not read_flow(job.flow).rate
    state, new["due_at"], new["blocked_on"] = get_initial_state(
        None if keeps_slot else job.flow, outcome.retry_at, job.share_key, now
    )
    must_isolate = state in READY_STATES and new["crashes"] >= CRASHES_TO_ISOLATE
    return new | {"state": "isolated" if must_isolate else state}


def _encode_text(store: Store, values: dict[str, Any]) -> dict[str, Any]:
    texts = {name: store.escape_json(values[name]) for name in _TEXT_COLUMNS if values[name]}
    if error_class := texts.get("error_class"):
        texts["error_class"] = error_class[:255]
    # MySQL closes the connection on a larger statement, which would look like an outage. SQL
    # escapes can double the size.
    size = sum(len(text.encode()) for text in texts.values())
    if 2 * size > store.max_statement_size:
        error = OverflowError(f"{size:,} bytes are over half of max_allowed_packet")
        raise store.wrap_error(error) from error
    return values | texts


def _build_crash_outcome(job: Row[*tuple[Any, ...]], now: float) -> Outcome:
    is_fatal = job.sealed or job.crashes + 1 >= CRASHES_TO_FAIL
    if job.sealed:
        message = "The job's process exited during the run, and rerun_after_crash is False."
    elif is_fatal:
        message = f"The job's process died {CRASHES_TO_FAIL} times, including in isolation."
    else:
        message = "The process that claimed the job died."
    return Outcome(
        "failed" if is_fatal else "crashed",
        error=build_report(WorkerCrashed(message), job.executions + 1, now),
    )


def build_report(error: Exception, execution: int, now: float) -> ErrorReport:
    return ErrorReport(get_dotted_name(type(error)), str(error), "", execution, now)


def read_errors(stored: str | None) -> list[ErrorReport]:
    try:
        return msgspec.json.decode(stored or "[]", type=list[ErrorReport])
    except msgspec.DecodeError:
        return []


def add_error(stored: str | None, error: ErrorReport) -> dict[str, Any]:
    """Return the error columns of a job whose `errors` are `stored`, after `error`."""
    errors = [*read_errors(stored), error]
    del errors[1 : 1 - MAX_STORED_ERRORS]
    return {
        "errors": to_json(errors),
        "error_class": error.error_class,
        "error_fingerprint": compute_error_fingerprint(error.message),
    }
