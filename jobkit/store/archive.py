"""Moves jobs to the history. Every job leaves the jobs table here, so that no hold leaks."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Connection,
    Double,
    Update,
    bindparam,
    insert,
    literal_column,
    or_,
    select,
    update,
)

from jobkit.store.connections import Store
from jobkit.store.dialects.base import ArchiveFunction, Dialect
from jobkit.store.schema import batch_entries, holds, jobs
from jobkit.store.workflows import endings
from jobkit.workflow_history import is_child_batch


class TerminalJob(NamedTuple):
    id: int
    state: str
    flow: str | None
    batch_id: str | None


def archive_finished_jobs(
    store: Store,
    worker_id: int,
    rows: Sequence[int],
    flow_rows: Sequence[int],
    transaction: Connection | None = None,
) -> bool:
    """Archive finished jobs in bulk. `flow_rows` is the subset of `rows` with flow control.

    Return False if a row is locked or not claimed by `worker_id`; use `record_outcomes` for those.
    """
    params = {"rows": rows, "worker": worker_id, "now": store.now()}
    is_one_statement = store.dialect.has_atomic_archive and not flow_rows
    with (store.connect if is_one_statement else store.transaction)(transaction) as connection:
        is_complete = _build_finish(store.dialect, store.keeps_finished)(connection, params) == len(
            rows
        )
        if flow_rows and not is_complete:
            remaining = select(jobs.c.id).where(store.dialect.match_rows(flow_rows))
            flow_rows = list({*flow_rows} - {*connection.scalars(remaining)})
        release_holds(store, connection, flow_rows)
    return is_complete


def archive_jobs(store: Store, connection: Connection, ended: Sequence[TerminalJob]) -> bool:
    """Move locked jobs, already in their final state, to the history.

    Return whether that inserted a workflow wake-up.
    """
    has_wakeups = endings.record_endings(store, connection, ended)
    for keep in (True, False):
        rows = [job.id for job in ended if (store.keeps_finished or job.state == "failed") == keep]
        if rows:
            _build_archive(store.dialect, keep)(connection, {"rows": rows, "now": store.now()})
    release_holds(store, connection, [job.id for job in ended if job.flow])
    failed_batch_ids = (job.batch_id for job in ended if job.state in ("failed", "cancelled"))
    add_batch_failures(connection, failed_batch_ids, +1)
    return has_wakeups


def add_batch_failures(connection: Connection, batch_ids: Iterable[str | None], sign: int) -> None:
    counts = Counter(key for key in batch_ids if key and not is_child_batch(key)).items()
    if entries := [{"batch_id": key, "added": 0, "failed": sign * count} for key, count in counts]:
        connection.execute(insert(batch_entries), entries)


def release_holds(
    store: Store, connection: Connection, rows: Collection[int], kinds: tuple[str, ...] = ()
) -> None:
    """Release the holds of `rows`, optionally only `kinds`. Each expires after `lingers`."""
    if rows:
        connection.execute(_build_release(store.dialect, kinds), {"rows": rows, "now": store.now()})


@cache
def _build_release(dialect: Dialect, kinds: tuple[str, ...]) -> Update:
    release = update(holds).where(
        dialect.build_in_clause(holds.c.job_row, "rows"), holds.c.until.is_(None)
    )
    if kinds:
        release = release.where(or_(*(holds.c.name.like(f"{kind}:%") for kind in kinds)))
    return release.values(until=holds.c.lingers + bindparam("now", type_=Double))


@cache
def _build_finish(dialect: Dialect, keep: bool) -> ArchiveFunction:
    is_owner = jobs.c.worker_id == bindparam("worker", type_=BigInteger)
    candidates = dialect.lock_rows(select(jobs.c.id).where(dialect.match_rows("rows"), is_owner))
    changes = {
        "state": literal_column("'finished'"),
        "executions": jobs.c.executions + literal_column("1"),
        "finished_at": bindparam("now", type_=Double),
    }
    return dialect.build_archive_function(candidates, changes if keep else None)


@cache
def _build_archive(dialect: Dialect, keep: bool) -> ArchiveFunction:
    candidates = select(jobs.c.id).where(dialect.match_rows("rows"))
    changes = {"finished_at": bindparam("now", type_=Double)}
    return dialect.build_archive_function(candidates, changes if keep else None)
