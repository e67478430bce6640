"""Moves jobs to the back of their queue.

A job's rank within its priority is its row id, so a job that falls due or is retried gets a new
one. A separate rank column would need a second index, which every plain job would pay for.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, case, literal_column, null, update

from jobkit.store.connections import Store
from jobkit.store.schema import CRASHES_TO_ISOLATE, PENDING_ADMISSION, holds, jobs

#: The stored state of a job that becomes ready.
READY_STATE = case(
    (jobs.c.crashes >= CRASHES_TO_ISOLATE, literal_column("'isolated'")),
    (jobs.c.share_key.is_not(None), literal_column("'fair'")),
    else_=literal_column("'ready'"),
)
_DUE_CHANGES = {
    "state": case((jobs.c.flow.is_(None), READY_STATE), else_="blocked"),
    "blocked_on": case((jobs.c.flow.is_(None), null()), else_=PENDING_ADMISSION),
    "due_at": None,
}


def release_rows(store: Store, connection: Connection, rows: Sequence[int]) -> None:
    """End the delay of the locked `rows`."""
    move_to_back(store, connection, rows, **_DUE_CHANGES)


def move_to_back(store: Store, connection: Connection, rows: Sequence[int], **changes: Any) -> None:
    """Rank the locked, unclaimed `rows` in their order after all jobs, and apply `changes`.

    On MariaDB, rows keep their rank if another transaction's lock is in the way. Insert no job
    afterwards in the same transaction: enqueues can be waiting for its gap locks.
    """
    if not rows:
        return
    dialect = store.dialect
    new_rows = dict(zip(rows, dialect.allocate_rows(connection, len(rows)), strict=True))
    statement = update(jobs).where(dialect.match_rows(rows))
    renumbering = statement.values(id=dialect.map_rows(jobs.c.id, new_rows), **changes)
    if not dialect.try_renumber(connection, renumbering):
        if changes:
            connection.execute(statement.values(changes))
        return
    is_held = (dialect.build_in_clause(holds.c.job_row, rows), holds.c.until.is_(None))
    job_row = dialect.map_rows(holds.c.job_row, new_rows)
    connection.execute(update(holds).where(*is_held).values(job_row=job_row))
