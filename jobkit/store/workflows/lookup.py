"""What an operator reads of a workflow."""

from sqlalchemy import exists, select

from jobkit.store.connections import Store
from jobkit.store.schema import results, workflow_entries, workflow_events
from jobkit.workflow_history import BufferedEvent, ChildResult, get_child_id


def find_parent_id(store: Store, batch_id: str) -> str | None:
    parent = select(workflow_entries.c.workflow_id).where(workflow_entries.c.batch_id == batch_id)
    with store.connect() as connection:
        parent_id: str | None = connection.scalar(parent)
    return parent_id


def has_started_compensation(store: Store, workflow_id: str) -> bool:
    entry = workflow_entries.c
    started = exists().where(
        entry.workflow_id == workflow_id, entry.kind == "compensation", entry.batch_id.is_not(None)
    )
    with store.connect() as connection:
        return connection.execute(select(started)).scalar_one()


def find_child_results(
    store: Store, batch_id: str, start: int, stop: int
) -> dict[str, ChildResult]:
    query = select(*(results.c[name] for name in ChildResult._fields)).where(
        results.c.batch_id == batch_id,
        results.c.job_id >= get_child_id(batch_id, start),
        results.c.job_id < get_child_id(batch_id, stop),
    )
    with store.connect() as connection:
        return {row.job_id: ChildResult(*row) for row in sorted(connection.execute(query))}


def list_events(store: Store, workflow_id: str, limit: int) -> list[BufferedEvent]:
    event = workflow_events.c
    query = select(event.id, event.name, event.payload).where(event.workflow_id == workflow_id)
    with store.connect() as connection:
        rows = connection.execute(query.order_by(event.id).limit(limit))
        return [BufferedEvent(*row) for row in rows]
