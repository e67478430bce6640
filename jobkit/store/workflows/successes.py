"""Archives in bulk the finished jobs whose results a workflow may be waiting for."""

from collections.abc import Mapping
from functools import cache

from sqlalchemy import BigInteger, bindparam, select

from jobkit.payload import Payload
from jobkit.store import archive
from jobkit.store.connections import Store
from jobkit.store.dialects.base import Dialect
from jobkit.store.schema import AnySelect, jobs
from jobkit.store.workflows import endings, wakeups
from jobkit.workflow_history import can_have_duplicates, is_child_batch


def may_be_awaited(payload: Payload) -> bool:
    return is_child_batch(payload.batch_id) or can_have_duplicates(payload.flow)


def archive_successes(store: Store, worker_id: int, results: Mapping[int, str | None]) -> set[int]:
    """Take each job's `Outcome.child_result` by row. Return the rows that were archived."""
    claim = {"rows": list(results), "worker": worker_id}
    with store.transaction() as connection:
        locked = connection.execute(_build_lock(store.dialect), claim).all()
        has_wakeups = endings.record_successes(store, connection, locked, results)
        rows, flow_rows = [job.id for job in locked], [job.id for job in locked if job.flow]
        archive.archive_finished_jobs(store, worker_id, rows, flow_rows, connection)
    if has_wakeups:
        wakeups.try_process_wakeups(store)
    return {*rows}


@cache
def _build_lock(dialect: Dialect) -> AnySelect:
    columns = select(*jobs.c["id", "job_id", "batch_id", "flow"])
    is_owner = jobs.c.worker_id == bindparam("worker", type_=BigInteger)
    return dialect.lock_rows(columns.where(dialect.match_rows("rows"), is_owner))
