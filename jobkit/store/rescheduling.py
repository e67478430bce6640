"""Changes when a scheduled job runs."""

from collections.abc import Sequence

from sqlalchemy import Connection, case, null, select, update

from jobkit.store import maintenance
from jobkit.store.connections import Store
from jobkit.store.schema import PENDING_ADMISSION, jobs, skip_index


def reschedule_jobs(
    store: Store, job_ids: Sequence[str], due_at: float, app_connection: Connection | None = None
) -> int:
    """Set the due time of each job that is scheduled. Return the number of such jobs."""
    is_scheduled = skip_index(jobs.c.state) == "scheduled"
    # A job under flow control becomes scheduled only when it is admitted.
    awaits_admission = (jobs.c.blocked_on == PENDING_ADMISSION) & (
        jobs.c.scheduled_at > store.now()
    )
    by_id = store.dialect.build_in_clause(jobs.c.job_id, job_ids)
    changes = {"scheduled_at": due_at, "due_at": case((is_scheduled, due_at), else_=null())}
    with store.transaction(app_connection) as connection:
        rows = connection.scalars(select(jobs.c.id).where(by_id)).all()
        moving = update(jobs).where(store.dialect.match_rows(rows), is_scheduled | awaits_admission)
        moved_count = connection.execute(moving.values(changes)).rowcount
    if moved_count and app_connection is None and due_at <= store.now():
        maintenance.release_due_jobs(store, moved_count)  # So that their state changes at once.
    store.notify_workers()
    return moved_count
