"""Processes wake-ups: resumes suspended workflows, and winds up those that have ended.

A wake-up is a row that commits with an event, a child's end or a suspension, and asks for its
workflow to be checked. Whichever of these commits last is followed by a check that sees them all,
so none is lost. The inserting process runs a pass at once; the dispatcher is the fallback.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

from sqlalchemy import Connection, delete, select

from jobkit.errors import StoreError
from jobkit.store import requeue
from jobkit.store.connections import Store
from jobkit.store.dialects.base import Dialect
from jobkit.store.schema import (
    history,
    jobs,
    results,
    skip_index,
    workflow_entries,
    workflow_events,
    workflow_wakeups,
)
from jobkit.store.workflows import endings, termination
from jobkit.workflow_history import WorkflowState

PASS_SIZE = 500


def process_wakeups(store: Store) -> bool:
    """Run one pass. Return whether it removed a wake-up."""
    sql = _get_statements(store.dialect)
    with store.transaction() as connection:
        if not (wakeups := connection.execute(sql.oldest).all()):
            return False
        ids = {"job_ids": list({wakeup.workflow_id for wakeup in wakeups})}
        states = dict(connection.execute(sql.states, ids).all())
        suspended = [job_id for job_id, state in states.items() if state == "suspended"]
        ended = [job_id for job_id in ids["job_ids"] if job_id not in states]
        # This inserts jobs, so it must precede the requeue of the resumed workflows.
        postponed = termination.advance_ended_workflows(store, connection, ended)
        # A workflow in another state needs nothing: its next suspension inserts a wake-up.
        unchecked, resumed_count = _resume_workflows(store, connection, suspended)
        postponed |= unchecked
        if rows := [wakeup.id for wakeup in wakeups if wakeup.workflow_id not in postponed]:
            connection.execute(sql.delete, {"rows": rows})
    if resumed_count or ended:
        store.notify_workers()
    return bool(rows)


def try_process_wakeups(store: Store) -> None:
    """Follow up on a commit. After an error the wake-ups remain, for the dispatcher."""
    with suppress(StoreError):
        process_wakeups(store)


def _resume_workflows(
    store: Store, connection: Connection, job_ids: Sequence[str]
) -> tuple[set[str], int]:
    """Return the workflows that a lock kept from being checked, and the number resumed."""
    if not job_ids:
        return set(), 0
    sql = _get_statements(store.dialect)
    locked = connection.execute(sql.lock_suspended, {"job_ids": job_ids}).all()
    waits = [(job, WorkflowState.decode(job.steps)) for job in locked]
    events: Collection[tuple[str, str]] = ()
    if listeners := [job.job_id for job, wait in waits if wait.event_names]:
        events = {*map(tuple, connection.execute(sql.event_names, {"job_ids": listeners}))}
    batch_ids = [wait.batch_id for _, wait in waits if wait.batch_id]
    ended_batches, locked_batches = _find_ended_batches(store, connection, batch_ids)
    rows = [
        job.id
        for job, wait in waits
        if wait.batch_id in ended_batches
        or any((job.job_id, name) in events for name in wait.event_names)
    ]
    if rows:
        requeue.release_rows(store, connection, rows)
    checked = {job.job_id for job, wait in waits if wait.batch_id not in locked_batches}
    return {*job_ids} - checked, len(rows)


def _find_ended_batches(
    store: Store, connection: Connection, batch_ids: Sequence[str]
) -> tuple[set[str], set[str]]:
    """Return the batches with a result for every child, and those to check again."""
    sql = _get_statements(store.dialect)
    ended = {*connection.scalars(sql.empty_batches, {"batches": batch_ids})} if batch_ids else set()
    links = connection.execute(sql.open_links, {"batches": list(ended)}).all() if ended else []
    if not links:
        return ended, set()
    # The job that a child merged into may have been archived before the link was visible. If it
    # can be locked now, its archiving comes later and will see the link.
    survivors = {"job_ids": list({link.awaited_job_id for link in links})}
    locked = {*connection.scalars(sql.lock_jobs, survivors)}
    unended = dict(connection.execute(sql.states, survivors).all())
    if missed := [link.id for link in links if link.awaited_job_id not in unended]:
        endings.resolve_links(connection, connection.execute(sql.archived, {"rows": missed}).all())
    unchecked = {link.batch_id for link in links if link.awaited_job_id not in locked}
    return ended - {link.batch_id for link in links}, unchecked


class _Statements:
    def __init__(self, dialect: Dialect) -> None:
        job, entry, event = jobs.c, workflow_entries.c, workflow_events.c
        match = dialect.build_in_clause
        by_job_id = match(job.job_id, "job_ids")
        oldest = select(workflow_wakeups).order_by(workflow_wakeups.c.id).limit(PASS_SIZE)
        suspended = select(job.id, job.job_id, job.steps).where(
            by_job_id, skip_index(job.state) == "suspended"
        )
        first_member = select(job.id).where(job.batch_id == entry.batch_id).limit(1)
        archived = results.outerjoin(history, history.c.job_id == results.c.awaited_job_id)

        self.oldest = oldest.with_for_update(skip_locked=True)
        self.delete = delete(workflow_wakeups).where(match(workflow_wakeups.c.id, "rows"))
        self.states = select(job.job_id, job.state).where(by_job_id)
        self.lock_jobs = dialect.lock_rows(
            select(job.job_id).where(by_job_id), "jobkit_jobs_job_id"
        )
        self.lock_suspended = dialect.lock_rows(suspended, "jobkit_jobs_job_id")
        self.event_names = (
            select(event.workflow_id, event.name)
            .where(match(event.workflow_id, "job_ids"))
            .distinct()
        )
        self.empty_batches = select(entry.batch_id).where(
            match(entry.batch_id, "batches"), first_member.scalar_subquery().is_(None)
        )
        self.open_links = select(results.c.id, results.c.batch_id, results.c.awaited_job_id).where(
            match(results.c.batch_id, "batches"), results.c.state.is_(None)
        )
        self.archived = (
            select(results.c.id, results.c.batch_id, results.c.awaited_job_id)
            .add_columns(*history.c["state", "result", "error_class", "duplicate_of"])
            .select_from(archived)
            .where(match(results.c.id, "rows"))
        )


_get_statements = cache(_Statements)
