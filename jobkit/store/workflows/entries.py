"""A workflow's history. Every write locks the workflow's row and is fenced by its claim."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from msgspec.structs import asdict, astuple
from sqlalchemy import (
    BigInteger,
    Connection,
    Insert,
    bindparam,
    delete,
    insert,
    literal_column,
    select,
    update,
)

from jobkit.payload import Payload
from jobkit.store import inserts, operations
from jobkit.store.connections import Store
from jobkit.store.dialects.base import Dialect
from jobkit.store.schema import (
    AnySelect,
    jobs,
    results,
    skip_index,
    workflow_entries,
    workflow_events,
)
from jobkit.store.signatures import compute_record_signature
from jobkit.workflow_history import ChildResult, Entry, HistoryChange

_LOCK_TIMEOUT = 0.25
_FIELDS = Entry.__struct_fields__
_IS_WORKFLOW = workflow_entries.c.workflow_id == bindparam("workflow")
_READ = (
    select(*(workflow_entries.c[name] for name in _FIELDS))
    .where(_IS_WORKFLOW)
    .order_by(workflow_entries.c.position)
)
_UPDATE = update(workflow_entries).where(
    _IS_WORKFLOW, workflow_entries.c.position == bindparam("entry")
)
_FIRST_MEMBER = select(jobs.c.id).where(jobs.c.batch_id == bindparam("batch")).limit(1)


def read_entries(store: Store, workflow_id: str) -> list[Entry]:
    return [Entry(*row) for row in store.fetch(_READ, {"workflow": workflow_id})]


def save_change(
    store: Store,
    worker_id: int,
    workflow: Payload,
    change: HistoryChange,
    app_connection: Connection | None,
) -> bool:
    """Return False if `worker_id` lost the claim, or the app is cancelling the workflow."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while not _try_save(store, worker_id, workflow, change, app_connection):
        # A wake-up pass or an operator's command locks the row for a moment.
        if time.monotonic() > deadline or not _has_claim(store, worker_id, workflow.row):
            return False
        time.sleep(_LOCK_TIMEOUT / 50)
    return True


def _has_claim(store: Store, worker_id: int, row: int) -> bool:
    claimed = select(jobs.c.state, jobs.c.worker_id).where(jobs.c.id == row)
    with store.connect() as connection:
        return tuple(connection.execute(claimed).first() or ()) == ("running", worker_id)


def _try_save(
    store: Store,
    worker_id: int,
    workflow: Payload,
    change: HistoryChange,
    app_connection: Connection | None,
) -> bool:
    entry = change.entry
    entry.data = entry.data and store.escape_json(entry.data)
    is_one_statement = change.is_new and not change.has_side_effects()
    if is_one_statement and not (app_connection or store.in_memory):
        row = (workflow.job_id, *astuple(entry), workflow.row, worker_id)
        return store.write_prepared(_build_append(store.dialect), row) == 1
    claim, values = {"row": workflow.row, "worker": worker_id}, asdict(entry)
    open_connection = store.connect if is_one_statement else store.transaction
    with open_connection(app_connection) as connection:
        if change.is_new:
            values["workflow_id"] = workflow.job_id
            params = claim | {f"new_{name}": value for name, value in values.items()}
            if not connection.execute(_build_append(store.dialect), params).rowcount:
                return False
        elif connection.scalar(_build_claim_lock(store.dialect), claim):
            key = {"workflow": workflow.job_id, "entry": entry.position}
            connection.execute(_UPDATE, key | values)
        else:
            return False
        if not is_one_statement:
            _write_side_effects(store, connection, change)
    return True


def _write_side_effects(store: Store, connection: Connection, change: HistoryChange) -> None:
    inserts.insert_jobs(store, connection, change.children)
    for write in change.queue_writes:
        write(connection)
    if change.consumed_event_id is not None:
        consumed = workflow_events.c.id == change.consumed_event_id
        connection.execute(delete(workflow_events).where(consumed))
    if change.retries_children:
        _retry_children(store, connection, str(change.entry.batch_id))


def _retry_children(store: Store, connection: Connection, batch_id: str) -> None:
    """For a child that was merged, retry the job that replaced it, and wait for that again."""
    columns = results.c["job_id", "state", "awaited_job_id"]
    rows = connection.execute(
        select(*columns).where(results.c.batch_id == batch_id).order_by(results.c.id)
    )
    failed = [row for row in {row.job_id: row for row in rows}.values() if row.state == "failed"]
    job_ids = [row.awaited_job_id or row.job_id for row in failed]
    operations.requeue_failed_jobs(store, connection, job_ids)
    if links := [
        {"batch_id": batch_id, "job_id": row.job_id, "awaited_job_id": row.awaited_job_id}
        for row in failed
        if row.awaited_job_id
    ]:
        connection.execute(insert(results), links)


def restart_workflow(
    store: Store, worker_id: int, workflow: Payload, arguments: str, steps: str
) -> bool:
    """Delete the history and keep the unconsumed events. Return False as `save_change` does."""
    claim = {"row": workflow.row, "worker": worker_id}
    with store.transaction() as connection:
        if not connection.scalar(_build_claim_lock(store.dialect), claim):
            return False
        changes = {"arguments": store.escape_json(arguments), "steps": steps, "attempts": None}
        signature = {"record_signature": compute_record_signature(arguments)}
        connection.execute(update(jobs).where(jobs.c.id == workflow.row), changes | signature)
        delete_histories(store, connection, [workflow.job_id])
    return True


def delete_histories(store: Store, connection: Connection, workflow_ids: Sequence[str]) -> None:
    entry, match = workflow_entries.c, store.dialect.build_in_clause
    is_selected = match(entry.workflow_id, workflow_ids)
    batches = select(entry.batch_id).where(is_selected, entry.batch_id.is_not(None))
    if batch_ids := connection.scalars(batches).all():
        connection.execute(delete(results).where(match(results.c.batch_id, batch_ids)))
    connection.execute(delete(workflow_entries).where(is_selected))


def has_open_members(store: Store, batch_id: str) -> bool:
    return bool(store.fetch(_FIRST_MEMBER, {"batch": batch_id}))


def read_results(store: Store, batch_ids: Sequence[str]) -> dict[str, list[ChildResult]]:
    """Each batch's results, in the order in which they were recorded."""
    by_batch: defaultdict[str, list[ChildResult]] = defaultdict(list)
    with store.connect() as connection:
        rows = connection.execute(_build_read_results(store.dialect), {"batches": batch_ids}).all()
    for batch_id, *columns in rows:
        by_batch[batch_id].append(ChildResult(*columns))
    for batch_results in by_batch.values():
        batch_results.sort()
    return by_batch


@cache
def _build_read_results(dialect: Dialect) -> AnySelect:
    columns = (results.c[name] for name in ("batch_id", *ChildResult._fields))
    return select(*columns).where(dialect.build_in_clause(results.c.batch_id, "batches"))


@cache
def _build_claim_lock(dialect: Dialect) -> AnySelect:
    """It skips a locked row: the request that locked it may be waiting for this step's locks."""
    is_claimed = (
        jobs.c.id == bindparam("row", type_=BigInteger),
        jobs.c.worker_id == bindparam("worker", type_=BigInteger),
        skip_index(jobs.c.state) == literal_column("'running'"),
    )
    return dialect.lock_rows(select(jobs.c.job_id).where(*is_claimed))


@cache
def _build_append(dialect: Dialect) -> Insert:
    names = ["workflow_id", *_FIELDS]
    values = (bindparam(f"new_{name}", type_=workflow_entries.c[name].type) for name in names)
    row = _build_claim_lock(dialect).with_only_columns(*values).select_from(jobs)
    append = insert(workflow_entries).from_select(names, row)
    return append.execution_options(preserve_rowcount=True)
