"""What the end of a job means for workflows. It runs in the transaction that archives the job.

These functions never lock a workflow's row. They insert a wake-up, which `wakeups` processes.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    Connection,
    bindparam,
    case,
    delete,
    func,
    insert,
    null,
    select,
    union,
    update,
)

from jobkit.payload import Payload, to_json
from jobkit.store.connections import Store
from jobkit.store.dialects.base import Dialect
from jobkit.store.schema import (
    AnyRow,
    jobs,
    results,
    workflow_entries,
    workflow_events,
    workflow_wakeups,
)
from jobkit.workflow_history import can_have_duplicates, is_child_batch

if TYPE_CHECKING:
    from jobkit.store.archive import TerminalJob


_INSERT_WAKEUP = insert(workflow_wakeups)
_UPDATE_RESULT = update(results).where(results.c.id == bindparam("link"))


def request_wakeups(connection: Connection, workflow_ids: Iterable[str]) -> None:
    if wakeups := [{"workflow_id": workflow_id} for workflow_id in workflow_ids]:
        connection.execute(_INSERT_WAKEUP, wakeups)


def record_endings(store: Store, connection: Connection, ended: Sequence[TerminalJob]) -> bool:
    """For locked jobs in their final state. Return whether a wake-up was requested."""
    sql = _get_statements(store.dialect)
    children = [job for job in ended if is_child_batch(job.batch_id)]
    if rows := [job.id for job in children]:
        connection.execute(sql.copy_child_results, {"rows": rows})
    finished = (job for job in ended if job.state == "finished" and job.batch_id)
    if rows := [job.id for job in finished if not is_child_batch(job.batch_id)]:
        connection.execute(sql.copy_kept_results, {"rows": rows})
    batch_ids = {job.batch_id for job in children}
    survivor_rows = [job.id for job in ended if can_have_duplicates(job.flow)]
    while survivor_rows and (links := connection.execute(sql.links, {"rows": survivor_rows}).all()):
        batch_ids |= resolve_links(connection, links)  # A link can move to another of these jobs.
    rows = [job.id for job in ended if job.state != "finished" or not store.keeps_finished]
    has_ended_workflows = bool(rows) and _end_workflows(store, connection, rows)
    return wake_parents_of(store, connection, batch_ids) or has_ended_workflows


def record_successes(
    store: Store,
    connection: Connection,
    finished: Sequence[AnyRow],
    by_row: Mapping[int, str | None],
) -> bool:
    """Like `record_endings`, for locked jobs whose rows are still `running`."""
    children = [job for job in finished if is_child_batch(job.batch_id)]
    if children:
        columns: dict[str, list[Any]] = {
            "job_id": [job.job_id for job in children],
            "batch_id": [job.batch_id for job in children],
            "state": ["finished"] * len(children),
            "result": [(text := by_row[job.id]) and store.escape_json(text) for job in children],
        }
        store.dialect.insert_many(connection, results, columns)
    batch_ids = {job.batch_id for job in children}
    if rows := [job.id for job in finished if can_have_duplicates(job.flow)]:
        links = connection.execute(_get_statements(store.dialect).links, {"rows": rows}).all()
        batch_ids |= resolve_links(connection, links, state="finished")
    return wake_parents_of(store, connection, batch_ids)


def resolve_links(
    connection: Connection, links: Sequence[AnyRow], state: str | None = None
) -> set[str]:
    """Give merged children the result of the job that replaced them. Return their batch ids."""
    changes = [
        {
            "link": link.id,
            "state": None if link.duplicate_of else state or link.state or "discarded",
            "awaited_job_id": link.duplicate_of or link.awaited_job_id,
            "result": link.result,
            "error_class": link.error_class,
        }
        for link in links
    ]
    if changes:
        connection.execute(_UPDATE_RESULT, changes)
    return {link.batch_id for link in links}


def reopen_workflows(store: Store, connection: Connection, job_ids: Sequence[str]) -> set[str]:
    """Prepare the retry of failed jobs. Return the workflows whose compensation has started."""
    entry, match = workflow_entries.c, store.dialect.build_in_clause
    end_entries = select(entry.workflow_id).where(
        match(entry.workflow_id, job_ids), entry.kind == "end"
    )
    if not (workflow_ids := connection.scalars(end_entries.with_for_update()).all()):
        return set()
    started = select(entry.workflow_id).where(
        match(entry.workflow_id, workflow_ids),
        entry.kind == "compensation",
        entry.batch_id.is_not(None),
    )
    compensated = {*connection.scalars(started.with_for_update())}
    if reopened := [job_id for job_id in workflow_ids if job_id not in compensated]:
        is_end = (match(entry.workflow_id, reopened), entry.kind == "end")
        connection.execute(delete(workflow_entries).where(*is_end))
    return compensated


def request_deletion(store: Store, connection: Connection, job_ids: Sequence[str]) -> None:
    """Have the histories of the workflows among `job_ids` deleted, once the jobs are."""
    owners = connection.scalars(_get_statements(store.dialect).owners, {"job_ids": job_ids})
    request_wakeups(connection, owners.all())


def wake_parents_of(
    store: Store, connection: Connection, batch_ids: Collection[str | None]
) -> bool:
    if batch_ids:
        connection.execute(
            _get_statements(store.dialect).wake_parents, {"batches": list(batch_ids)}
        )
    return bool(batch_ids)


def _end_workflows(store: Store, connection: Connection, rows: Sequence[int]) -> bool:
    """The `end` entry outlives the job's row, so that compensations run whatever is pruned."""
    workflows = connection.execute(_get_statements(store.dialect).workflows, {"rows": rows}).all()
    common = {"kind": "end", "occurrence": 0, "state": "added", "started_at": store.now()}
    if end_entries := [
        common
        | {"workflow_id": job.job_id, "position": job.last_position + 1, "name": job.state}
        | {"data": store.escape_json(to_json(Payload(*job[:6], batch_id=job.batch_id)))}
        for job in workflows
        if job.state != "finished" and job.last_position
    ]:
        connection.execute(insert(workflow_entries), end_entries)
    for job in workflows:
        if job.duplicate_of:  # Its events were meant for the workflow that replaced it.
            events = update(workflow_events).where(workflow_events.c.workflow_id == job.job_id)
            connection.execute(events.values(workflow_id=job.duplicate_of))
    request_wakeups(connection, {job.duplicate_of or job.job_id for job in workflows})
    return bool(workflows)


class _Statements:
    def __init__(self, dialect: Dialect) -> None:
        job, entry, event = jobs.c, workflow_entries.c, workflow_events.c
        by_row, match = dialect.match_rows("rows"), dialect.build_in_clause
        state = case((job.duplicate_of.is_(None), job.state), else_=null())
        names = ["batch_id", "job_id", "state", "result", "error_class", "awaited_job_id"]
        ended = select(
            job.batch_id, job.job_id, state, job.result, job.error_class, job.duplicate_of
        ).where(by_row)
        parents = select(entry.workflow_id).where(match(entry.batch_id, "batches"))
        last_position = select(func.max(entry.position)).where(entry.workflow_id == job.job_id)
        first_event = select(event.id).where(event.workflow_id == job.job_id).limit(1)

        self.copy_child_results = insert(results).from_select(names, ended)
        self.copy_kept_results = insert(results).from_select(
            names, ended.where(job.result.is_not(None))
        )
        self.links = (
            select(results.c.id, results.c.batch_id, results.c.awaited_job_id)
            .add_columns(job.state, job.result, job.error_class, job.duplicate_of)
            .join_from(jobs, results, results.c.awaited_job_id == job.job_id)
            .where(by_row, results.c.state.is_(None))
        )
        self.wake_parents = _INSERT_WAKEUP.from_select(["workflow_id"], parents)
        self.workflows = select(
            *job[Payload.__struct_fields__[:6]],
            *job["state", "batch_id", "duplicate_of"],
            last_position.scalar_subquery().label("last_position"),
        ).where(
            by_row,
            last_position.scalar_subquery().is_not(None)
            | first_event.scalar_subquery().is_not(None),
        )
        self.owners = union(
            select(entry.workflow_id).where(
                match(entry.workflow_id, "job_ids"), entry.position == 1
            ),
            select(event.workflow_id).where(match(event.workflow_id, "job_ids")),
        )


_get_statements = cache(_Statements)
