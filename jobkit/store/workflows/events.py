"""Events that wait for their workflow. Sending one only inserts, so it cannot block the app."""

from collections.abc import Sequence
from functools import cache

from sqlalchemy import Connection, bindparam, insert, select

from jobkit.store.connections import Store
from jobkit.store.dialects.base import Dialect
from jobkit.store.schema import ENDED, AnySelect, history, jobs, workflow_events
from jobkit.store.workflows.endings import request_wakeups
from jobkit.workflow_history import BufferedEvent

_FIND_JOB = select(jobs.c.state, jobs.c.stop, jobs.c.job_class).where(
    jobs.c.job_id == bindparam("job")
)


def find_open_job_class(
    store: Store, job_id: str, app_connection: Connection | None = None
) -> str | None:
    """The class name of a job that has not ended and is not being cancelled."""
    with store.connect(app_connection) as connection:
        job = connection.execute(_FIND_JOB, {"job": job_id}).first()
    if job is None and app_connection and store.dialect.is_server:
        return find_open_job_class(store, job_id)  # It may be newer than the app's snapshot.
    return job.job_class if job and job.state not in ENDED and job.stop != "cancel" else None


def follow_duplicates(store: Store, job_id: str) -> str:
    """The id of the job that `@unique` or `@debounce` has merged `job_id` into, or `job_id`."""
    survivor = select(history.c.duplicate_of).where(history.c.job_id == bindparam("job"))
    with store.connect() as connection:
        while survivor_id := connection.scalar(survivor, {"job": job_id}):
            job_id = survivor_id
    return job_id


def insert_event(
    store: Store, workflow_id: str, name: str, payload: str, app_connection: Connection | None
) -> bool:
    """Return False, and insert nothing, if the workflow has ended."""
    if find_open_job_class(store, workflow_id, app_connection) is None:
        survivor_id = follow_duplicates(store, workflow_id)
        is_merged = survivor_id != workflow_id
        return is_merged and insert_event(store, survivor_id, name, payload, app_connection)
    event = {
        "workflow_id": workflow_id,
        "name": name,
        "payload": store.escape_json(payload),
        "sent_at": store.now(),
    }
    with store.transaction(app_connection) as connection:
        connection.execute(insert(workflow_events), event)
        request_wakeups(connection, [workflow_id])
    return True


def find_oldest_event(store: Store, workflow_id: str, names: Sequence[str]) -> BufferedEvent | None:
    with store.connect() as connection:
        params = {"workflow": workflow_id, "names": names}
        row = connection.execute(_build_find_oldest(store.dialect), params).first()
    return BufferedEvent(*row) if row else None


@cache
def _build_find_oldest(dialect: Dialect) -> AnySelect:
    event = workflow_events.c
    conditions = (
        event.workflow_id == bindparam("workflow"),
        dialect.build_in_clause(event.name, "names"),
    )
    return (
        select(event.id, event.name, event.payload).where(*conditions).order_by(event.id).limit(1)
    )
