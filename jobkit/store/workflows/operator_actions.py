"""What an operator does to a suspended workflow. A repeated request changes nothing."""

from sqlalchemy import Connection, exists, select, update

from jobkit.store import operations, requeue
from jobkit.store.connections import Store
from jobkit.store.schema import AnyRow, jobs, skip_index, workflow_entries, workflow_events
from jobkit.store.workflows import events, wakeups
from jobkit.workflow_history import WorkflowState


def insert_event_once(
    store: Store, workflow_id: str, expected_steps: str, name: str, payload: str
) -> bool:
    """Insert only if the workflow is still in the wait that `expected_steps` describes."""
    is_buffered = exists().where(
        workflow_events.c.workflow_id == workflow_id, workflow_events.c.name == name
    )
    with store.transaction() as connection:
        job = _lock_suspended_job(store, connection, workflow_id)
        is_inserted = (
            job is not None
            and job.steps == expected_steps
            and not connection.scalar(select(is_buffered))
            and events.insert_event(store, workflow_id, name, payload, connection)
        )
    wakeups.try_process_wakeups(store)
    return is_inserted


def skip_sleep(
    store: Store, workflow_id: str, position: int, app_connection: Connection | None
) -> bool:
    entry = workflow_entries.c
    shorten = update(workflow_entries).where(
        entry.workflow_id == workflow_id, entry.position == position, entry.kind == "sleep"
    )
    with store.transaction(app_connection) as connection:
        job = _lock_suspended_job(store, connection, workflow_id)
        if job is None or WorkflowState.decode(job.steps).position != position:
            return False
        if not connection.execute(shorten.values(state="finished", ended_at=store.now())).rowcount:
            return False
        requeue.release_rows(store, connection, [job.id])
    store.notify_workers()
    return True


def _lock_suspended_job(store: Store, connection: Connection, job_id: str) -> AnyRow | None:
    """Return its `id` and `steps`, or None if the job is not suspended."""
    row = operations.lock_job(store, connection, job_id)
    query = select(jobs.c.id, jobs.c.steps).where(
        jobs.c.id == row, skip_index(jobs.c.state) == "suspended"
    )
    return None if row is None else connection.execute(query.with_for_update()).first()
