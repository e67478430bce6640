"""Operations on stored jobs and queues: cancel, retry, discard, pause and resume."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import (
    Connection,
    bindparam,
    case,
    delete,
    insert,
    literal,
    literal_column,
    null,
    select,
    update,
)

from jobkit.store import archive, pausing
from jobkit.store.connections import Store
from jobkit.store.schema import (
    PENDING_ADMISSION,
    WAITING,
    Condition,
    history,
    jobs,
    pauses,
    skip_index,
)
from jobkit.store.workflows import endings

type Cancellation = Literal["cancelled", "requested", "too_late"]

_CANCELLATION_BY_STATE: dict[str | None, Cancellation] = {
    **dict.fromkeys([*WAITING, "cancelled"], "cancelled"),
    "running": "requested",
}
# The columns that a manual retry copies. Counters are reset; steps are preserved.
_RETRY_COLUMNS = (
    *("job_id", "job_class", "queue", "priority", "arguments", "scheduled_at"),
    *("flow", "batch_id", "steps", "progress", "errors", "error_class"),
    *("error_fingerprint", "record_signature", "share_key", "share_weight"),
)
_LOCK_ROW = select(jobs.c.id).where(jobs.c.id == bindparam("row")).with_for_update()
# One statement, so that a job that is claimed or released concurrently is not missed.
_CANCEL = (
    update(jobs)
    .where(skip_index(jobs.c.state).in_([*WAITING, "running"]))
    .values(
        state=case((jobs.c.state == "running", jobs.c.state), else_="cancelled"),
        stop="cancel",
        due_at=None,
        blocked_on=None,
    )
)


def predict_cancellation(store: Store, job_id: str) -> Cancellation:
    with store.connect() as connection:
        state = connection.scalar(select(jobs.c.state).where(jobs.c.job_id == job_id))
        if state is None:
            state = connection.scalar(select(history.c.state).where(history.c.job_id == job_id))
    return _CANCELLATION_BY_STATE.get(state, "too_late")


def cancel_job(store: Store, job_id: str, app_connection: Connection | None = None) -> Cancellation:
    """Mark the job. The dispatcher archives a waiting job; the worker stops a running one."""
    with store.transaction(app_connection) as connection:
        if (row := lock_job(store, connection, job_id)) is not None:
            mark_cancelled(store, connection, [row])
            state = connection.scalar(
                select(jobs.c.state).where(jobs.c.id == row).with_for_update()
            )
            return _CANCELLATION_BY_STATE.get(state, "too_late")
    return predict_cancellation(store, job_id)


def lock_job(store: Store, connection: Connection, job_id: str) -> int | None:
    """Wait for the lock on an unfinished job, and return its row id.

    It locks by row id, as workers do: on MySQL, locking the `job_id` index first can deadlock.
    """
    lookup = select(jobs.c.id).where(jobs.c.job_id == job_id)
    if not store.dialect.is_server:
        # A write takes the database's lock, after which the row id cannot change.
        connection.execute(update(jobs).where(jobs.c.job_id == job_id).values(stop=jobs.c.stop))
    row: int | None = connection.scalar(lookup)
    while store.dialect.is_server and (
        row is None or connection.scalar(_LOCK_ROW, {"row": row}) is None
    ):
        # The job is newer than the caller's snapshot, or it has been requeued or has ended.
        with store.connect() as own_connection:
            previous_row, row = row, own_connection.scalar(lookup)
        if row in (None, previous_row):
            return None
    return row


def mark_cancelled(store: Store, connection: Connection, rows: Sequence[int]) -> int:
    return connection.execute(_CANCEL.where(store.dialect.match_rows(rows))).rowcount


def retry_jobs(
    store: Store, job_ids: Sequence[str], app_connection: Connection | None = None
) -> int:
    """Requeue the failed jobs among `job_ids`. Return the count."""
    with store.transaction(app_connection) as connection:
        requeued_count = requeue_failed_jobs(store, connection, job_ids)
    store.notify_workers()
    return requeued_count


def requeue_failed_jobs(store: Store, connection: Connection, job_ids: Sequence[str]) -> int:
    has_no_flow = history.c.flow.is_(None)
    values = {name: history.c[name] for name in _RETRY_COLUMNS} | {
        "enqueued_at": literal(store.now()),  # Exclude the time spent as failed from the wait time.
        "state": case(
            (~has_no_flow, literal_column("'blocked'")),
            (history.c.share_key.is_not(None), literal_column("'fair'")),
            else_=literal_column("'ready'"),
        ),
        "blocked_on": case((has_no_flow, null()), else_=literal_column(f"'{PENDING_ADMISSION}'")),
    }
    is_failed = _match_ended(store, job_ids, "failed")
    failed = select(history.c.job_id, history.c.batch_id).where(is_failed)
    matches = dict(connection.execute(failed.with_for_update(skip_locked=True)).all())
    for job_id in endings.reopen_workflows(store, connection, list(matches)) if matches else ():
        del matches[job_id]
    if matches:
        id_condition = _match_ended(store, list(matches), "failed")
        rows = select(*values.values()).where(id_condition).order_by(history.c.id)
        connection.execute(insert(jobs).from_select(list(values), rows))
        connection.execute(delete(history).where(id_condition))
        archive.add_batch_failures(connection, matches.values(), -1)
    return len(matches)


def discard_jobs(
    store: Store, job_ids: Sequence[str], app_connection: Connection | None = None
) -> int:
    """Discard the failed or waiting jobs among `job_ids`. Return the count."""
    waiting = select(jobs.c.id, jobs.c.flow, jobs.c.batch_id).where(
        store.dialect.build_in_clause(jobs.c.job_id, job_ids), skip_index(jobs.c.state).in_(WAITING)
    )
    with store.transaction(app_connection) as connection:
        discard_failed = update(history).where(_match_ended(store, job_ids, "failed"))
        changes = {"state": "discarded", "finished_at": store.now()}
        failed_count = connection.execute(discard_failed, changes).rowcount
        rows = connection.execute(store.dialect.lock_rows(waiting, "jobkit_jobs_job_id"))
        if ended := [archive.TerminalJob(row, "discarded", *columns) for row, *columns in rows]:
            id_condition = store.dialect.match_rows([job.id for job in ended])
            connection.execute(update(jobs).where(id_condition).values(state="discarded"))
            archive.archive_jobs(store, connection, ended)
    return failed_count + len(ended)


def delete_ended_jobs(store: Store, job_ids: Sequence[str], state: str) -> int:
    """Delete the jobs among `job_ids` that ended in `state`. Return the count."""
    id_condition = _match_ended(store, job_ids, state)
    with store.transaction() as connection:
        endings.request_deletion(store, connection, job_ids)
        return connection.execute(delete(history).where(id_condition)).rowcount


def _match_ended(store: Store, job_ids: Sequence[str], state: str) -> Condition:
    has_state = skip_index(history.c.state) == state
    return store.dialect.build_in_clause(history.c.job_id, job_ids) & has_state


def pause_queue(store: Store, queue: str, app_connection: Connection | None = None) -> None:
    with store.connect(app_connection) as connection:
        connection.execute(store.dialect.insert_if_absent(pauses), {"queue": queue})
        pausing.add_wakeups(store, connection, queue, is_pause=True)


def resume_queue(store: Store, queue: str, app_connection: Connection | None = None) -> None:
    with store.transaction(app_connection) as connection:
        connection.execute(delete(pauses).where(pauses.c.queue == queue))
        pausing.add_wakeups(store, connection, queue, is_pause=False)
    store.notify_workers()
