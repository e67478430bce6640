"""Looking up jobs and batches, and counting jobs exactly."""

from datetime import UTC, datetime

from sqlalchemy import exists, func, select, union_all

from jobkit.store.connections import Store
from jobkit.store.queries.filters import JobFilter
from jobkit.store.queries.records import STATES, BatchRecord, JobRecord, State, to_datetime
from jobkit.store.queries.row_mapping import ResultLoader, build_records, select_job_columns
from jobkit.store.schema import AnyRow, batch_entries, batches, history, holds, jobs, pauses


def find_job(store: Store, job_id: str, loader: ResultLoader) -> JobRecord | None:
    # One statement, so that a job that is archived concurrently is not missed.
    query = union_all(*(select_job_columns(t).where(t.c.job_id == job_id) for t in (jobs, history)))
    with store.connect() as connection:
        row = connection.execute(query).first()
    return build_records(store, [row], loader)[0] if row else None


# One index range per state, which is faster than GROUP BY.
_COUNTS = select(*(JobFilter(states=(state,)).build_count_expression() for state in STATES))


def count_jobs_by_state(store: Store) -> dict[State, int]:
    with store.connect() as connection:
        return dict(zip(STATES, connection.execute(_COUNTS).one(), strict=True))


def is_queue_paused(store: Store, queue: str) -> bool:
    with store.connect() as connection:
        return connection.execute(select(exists().where(pauses.c.queue == queue))).scalar_one()


def find_hold_owners(store: Store, key: str, limit: int) -> list[str]:
    """Return the ids of up to `limit` jobs that hold a slot of `key`."""
    owners = select(jobs.c.job_id).join_from(holds, jobs, jobs.c.id == holds.c.job_row)
    with store.connect() as connection:
        query = owners.where(holds.c.name == key, holds.c.until.is_(None))
        return list(connection.scalars(query.limit(limit)))


def count_pending_members(store: Store, batch_id: str) -> int:
    with store.connect() as connection:
        query = select(func.count()).where(jobs.c.batch_id == batch_id)
        return connection.execute(query).scalar_one()


def find_batch(store: Store, batch_id: str) -> BatchRecord | None:
    with store.connect() as connection:
        row = connection.execute(_BATCHES.where(batches.c.batch_id == batch_id)).first()
    return _build_batch_record(row) if row else None


def list_batches(store: Store, limit: int, before: str | None = None) -> list[BatchRecord]:
    """Newest first: a batch's id starts with the time."""
    latest = _BATCHES.order_by(batches.c.batch_id.desc()).limit(limit)
    if before:
        latest = latest.where(batches.c.batch_id < before)
    with store.connect() as connection:
        return [_build_batch_record(row) for row in connection.execute(latest)]


_ENTRIES = batch_entries.c.batch_id == batches.c.batch_id
_BATCHES = select(
    *(batches.c[name] for name in ("batch_id", "created_at", "finished_at")),
    select(func.sum(batch_entries.c.added)).where(_ENTRIES).label("total"),
    select(func.sum(batch_entries.c.failed)).where(_ENTRIES).label("failed"),
    select(func.count()).where(jobs.c.batch_id == batches.c.batch_id).label("pending"),
    func.coalesce(
        *(
            select(table.c.job_class)
            .where(table.c.batch_id == batches.c.batch_id)
            .limit(1)
            .scalar_subquery()
            for table in (jobs, history)
        )
    ).label("job_class"),
)


def _build_batch_record(row: AnyRow) -> BatchRecord:
    return BatchRecord(
        batch_id=row.batch_id,
        job_class=row.job_class,
        total=int(row.total),
        pending=row.pending,
        failed=int(row.failed),
        created_at=datetime.fromtimestamp(row.created_at, UTC),
        finished_at=to_datetime(row.finished_at),
    )
