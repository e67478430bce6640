"""Time-driven maintenance: releases due jobs, archives cancelled jobs and prunes the history."""

import sys
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Connection, delete, exists, func, literal, null, select, union, update

from jobkit.errors import JobExpired
from jobkit.store import archive, outcomes, requeue
from jobkit.store.batches import ENDED_BATCHES
from jobkit.store.connections import Store
from jobkit.store.schema import (
    PENDING_ADMISSION,
    READY_STATES,
    WAITING,
    batches,
    history,
    holds,
    jobs,
    pauses,
    schedules,
    skip_index,
    workflow_wakeups,
)
from jobkit.store.workflows import endings

PRUNE_SIZE = 2000

_CANCELLED = jobs.c.state == "cancelled"
_CAN_EXPIRE = (
    jobs.c.expires_at.is_not(None),
    skip_index(jobs.c.state).in_([*map(literal, WAITING)]),  # `Store.fetch` expands no list.
    jobs.c.executions == 0,
    jobs.c.steps.is_(None),
)
_SURVIVOR_STEPS = select(jobs.c.steps).where(jobs.c.job_id == history.c.duplicate_of)
_HAS_WAKEUPS = select(func.min(workflow_wakeups.c.id)).scalar_subquery().is_not(None)


class PendingMaintenance(NamedTuple):
    """The earliest due time of each kind of work, or None, and flags for work that is due now."""

    next_job: float | None  # When a job falls due or expires.
    next_hold: float | None
    next_tick: float | None
    arrivals: bool
    cancelled: bool
    open_batches: bool
    wakeups: bool


_PENDING_MAINTENANCE = select(
    select(jobs.c.expires_at)
    .where(*_CAN_EXPIRE)
    .order_by(jobs.c.expires_at)
    .limit(1)
    .scalar_subquery(),
    select(func.min(jobs.c.due_at)).where(jobs.c.due_at.is_not(None)).scalar_subquery(),
    select(func.min(holds.c.until)).where(holds.c.until.is_not(None)).scalar_subquery(),
    select(func.min(schedules.c.next_tick)).scalar_subquery(),
    exists().where(jobs.c.blocked_on == PENDING_ADMISSION),
    exists().where(_CANCELLED),
    exists().where(batches.c.finished_at.is_(None)),
    _HAS_WAKEUPS,
)


def get_pending_maintenance(store: Store) -> PendingMaintenance:
    """Execute one read, so that an idle dispatcher takes no lock."""
    [(expires_at, due_at, *others)] = store.fetch(_PENDING_MAINTENANCE, {})
    job_times = [time for time in (expires_at, due_at) if time is not None]
    return PendingMaintenance(min(job_times, default=None), *others)


def release_due_jobs(store: Store, limit: int) -> int:
    """Discard up to `limit` expired jobs, and requeue up to `limit` due ones. Return the count."""
    now = store.now()
    due = select(jobs.c.id, jobs.c.due_at).where(jobs.c.due_at <= now).order_by(jobs.c.due_at)
    with store.transaction() as connection:
        expired_count = _discard_expired_jobs(store, connection, limit)
        locked = connection.execute(store.dialect.lock_rows(due.limit(limit), "jobkit_jobs_due"))
        rows = [job.id for job in sorted(locked, key=attrgetter("due_at", "id"))]
        requeue.release_rows(store, connection, rows)
    if rows:
        store.notify_workers()
    return expired_count + len(rows)


def _discard_expired_jobs(store: Store, connection: Connection, limit: int) -> int:
    now = store.now()
    query = select(jobs.c.id, jobs.c.flow, jobs.c.batch_id).where(
        *_CAN_EXPIRE, jobs.c.expires_at <= now
    )
    locked = connection.execute(store.dialect.lock_rows(query.limit(limit), "jobkit_jobs_expiry"))
    if expired := [archive.TerminalJob(row, "discarded", *columns) for row, *columns in locked]:
        report = outcomes.build_report(
            JobExpired("The job did not start before it expired."), 0, now
        )
        statement = update(jobs).where(store.dialect.match_rows([job.id for job in expired]))
        connection.execute(statement.values(state="discarded", **outcomes.add_error(None, report)))
        archive.archive_jobs(store, connection, expired)
    return len(expired)


def archive_cancelled_jobs(store: Store, limit: int = 1000) -> int:
    """Archive cancelled jobs. A cancel only sets the state: it can run in the app's transaction."""
    query = select(jobs.c.id, jobs.c.state, jobs.c.flow, jobs.c.batch_id).where(_CANCELLED)
    with store.transaction() as connection:
        ended = connection.execute(store.dialect.lock_rows(query.limit(limit), "jobkit_jobs_line"))
        cancelled = [archive.TerminalJob(*job) for job in ended]
        archive.archive_jobs(store, connection, cancelled)
    return len(cancelled)


def is_drained(
    store: Store, matches_queue: Callable[[str], bool], *, await_rates: bool = True
) -> bool:
    """Return whether no job in the matching queues is due, running or about to be admitted."""
    now = store.now()
    active = jobs.c.state.in_(["running", "finished", "cancelled"])
    unpaused = jobs.c.queue.not_in(select(pauses.c.queue))
    # A job blocked by a hold with no expiry waits for a job that another condition matches.
    expiring_keys = select(holds.c.name).where(
        holds.c.until <= (sys.float_info.max if await_rates else now)
    )
    conditions = [
        active,
        jobs.c.state.in_(READY_STATES) & unpaused,
        (jobs.c.due_at <= now) & unpaused,
        (jobs.c.blocked_on == PENDING_ADMISSION) & unpaused,
        jobs.c.blocked_on.in_(expiring_keys) & unpaused,
    ]
    # One statement, so that a concurrent state change cannot hide a job.
    pending = union(
        *(select(jobs.c.queue).where(condition) for condition in conditions),
        select(null()).where(exists(ENDED_BATCHES) | _HAS_WAKEUPS),
    )
    with store.connect() as connection:
        return not any(
            queue is None or matches_queue(queue) for queue in connection.scalars(pending).all()
        )


def prune_history(store: Store, state: str, before: float) -> int:
    """Delete up to `PRUNE_SIZE` jobs that ended in `state` by `before`. Return the count."""
    expired = (history.c.state == state, history.c.finished_at <= before)
    oldest = select(history.c.job_id).where(*expired).order_by(history.c.finished_at)
    if state == "discarded":  # An event for a merged workflow needs `duplicate_of` to find it.
        oldest = oldest.where(_SURVIVOR_STEPS.scalar_subquery().is_(None))
    with store.connect() as connection:
        job_ids = connection.scalars(oldest.limit(PRUNE_SIZE)).all()
    if job_ids:
        with store.transaction() as connection:
            by_id = store.dialect.build_in_clause(history.c.job_id, job_ids)
            connection.execute(delete(history).where(by_id, skip_index(history.c.state) == state))
            endings.request_deletion(store, connection, job_ids)
    return len(job_ids)
