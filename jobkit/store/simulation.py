"""The queries by which the test adapter imitates a worker, one job or chunk at a time."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

from sqlalchemy import bindparam, exists, func, literal, select, union_all

from jobkit.payload import Payload
from jobkit.store.connections import Store
from jobkit.store.dialects.base import PAYLOAD_COLUMNS, Dialect
from jobkit.store.fair_share import FairShareCursor
from jobkit.store.schema import READY_STATES, AnySelect, jobs, pauses

_LAST_ROW = select(func.max(jobs.c.id))
_JOB_IDS_AFTER = select(jobs.c.job_id).where(jobs.c.id > bindparam("row"))

_cursors: WeakKeyDictionary[Store, dict[tuple[str, int], FairShareCursor]]
_cursors = WeakKeyDictionary()


def find_next_row(store: Store, job_ids: Collection[str] | None) -> int | None:
    """Return the row among `job_ids` that a worker of all queues claims next."""
    params = {"job_ids": list(job_ids or ())}
    if not (heads := store.fetch(_select_next_job(store.dialect, job_ids is not None), params)):
        return None
    [(row, queue, priority, is_fair_queue)] = heads
    if not is_fair_queue:
        return int(row)
    cursors = _cursors.setdefault(store, {})
    cursor = cursors.setdefault((queue, priority), FairShareCursor(store, queue, priority))
    has_id = store.dialect.build_in_clause(jobs.c.job_id, params["job_ids"])
    where = [] if job_ids is None else [has_id]
    ready = select(jobs.c.id).where(jobs.c.state.in_(["ready", "fair"]), *where)
    with store.connect() as connection:
        while True:
            [row] = cursor.take(1, *where)
            if connection.scalar(ready.where(jobs.c.id == row)):
                return int(row)


@lru_cache(maxsize=8)
def _select_next_job(dialect: Dialect, is_filtered: bool) -> AnySelect:
    """Compare only the first job of each queue, so that the cost is independent of the backlog."""
    where = [dialect.build_in_clause(jobs.c.job_id, "job_ids")] if is_filtered else []
    heads = []
    for state in ("ready", "fair"):
        queues = dialect.select_queues(literal(state)).subquery()
        head = select(jobs.c.id).where(
            jobs.c.state == state, jobs.c.queue == queues.c.queue, *where
        )
        first = head.order_by(jobs.c.priority, jobs.c.id).limit(1).correlate(queues)
        is_unpaused = queues.c.queue.not_in(select(pauses.c.queue))
        heads.append(select(first.scalar_subquery()).select_from(queues).where(is_unpaused))
    job = jobs.alias("job")
    is_fair_queue = exists().where(jobs.c.state == "fair", jobs.c.queue == job.c.queue)
    columns = select(job.c.id, job.c.queue, job.c.priority, is_fair_queue)
    return (
        columns.where(job.c.id.in_(union_all(*heads))).order_by(job.c.priority, job.c.id).limit(1)
    )


def read_ready_jobs(store: Store, job_class: str) -> list[Payload]:
    """Return the ready jobs of `job_class` in unpaused queues, in order."""
    ready = select(*PAYLOAD_COLUMNS).where(
        jobs.c.state.in_(READY_STATES),
        jobs.c.job_class == job_class,
        jobs.c.queue.not_in(select(pauses.c.queue)),
    )
    with store.connect() as connection:
        return [
            Payload(*row) for row in connection.execute(ready.order_by(jobs.c.priority, jobs.c.id))
        ]


def find_last_row(store: Store) -> int:
    return store.fetch(_LAST_ROW, {})[0][0] or 0


def find_job_ids_after(store: Store, row: int) -> Sequence[str]:
    return [job_id for (job_id,) in store.fetch(_JOB_IDS_AFTER, {"row": row})]
