"""Batches. A batch has ended when none of its members remains in the jobs table."""

import hashlib
from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, delete, func, insert, select, union_all, update

from jobkit.arguments import read_call
from jobkit.payload import Payload, to_json
from jobkit.store import inserts
from jobkit.store.connections import Store
from jobkit.store.relative_times import resolve_relative_times
from jobkit.store.schema import batch_entries, batches, history, jobs, results, skip_index

ENDED_BATCHES = select(batches.c.batch_id).where(
    batches.c.finished_at.is_(None),
    # A scalar subquery is one index probe for each batch. NOT EXISTS may become a scan of the jobs.
    select(jobs.c.id)
    .where(jobs.c.batch_id == batches.c.batch_id)
    .limit(1)
    .scalar_subquery()
    .is_(None),
)

MAX_BATCHES_PER_PASS = 200


def add_members(
    store: Store,
    batch_id: str,
    members: Sequence[Payload],
    callbacks: dict[str, Payload] | None,
    app_connection: Connection | None,
) -> None:
    """Insert `members` atomically. If `callbacks` is not None, also insert the batch."""
    with store.transaction(app_connection) as connection:
        if callbacks is not None:
            row = {"batch_id": batch_id, "callbacks": to_json(callbacks), "created_at": store.now()}
            connection.execute(insert(batches), row)
        entry = {"batch_id": batch_id, "added": len(members), "failed": 0}
        if callbacks is None and members:
            # A member that runs again adds jobs with the same ids. Generated row ids are positive.
            digest = hashlib.blake2b(members[0].job_id.encode(), digest_size=7).digest()
            entry["id"] = -1 - int.from_bytes(digest)
        if store.dialect.try_insert(connection, batch_entries, entry):
            inserts.insert_jobs(store, connection, members)


def read_member_results(store: Store, batch_id: str) -> list[str]:
    """The results that the finished members kept, as JSON, oldest member first."""
    query = select(results.c.job_id, results.c.result).where(results.c.batch_id == batch_id)
    with store.connect() as connection:
        return [result for _, result in sorted(connection.execute(query))]


def close_ended_batches(store: Store) -> bool:
    """Enqueue the callbacks of ended batches. Return whether any batch had ended."""
    with store.connect() as connection:
        ended = connection.scalars(ENDED_BATCHES.limit(MAX_BATCHES_PER_PASS)).all()
    for batch_id in ended:
        _close_batch(store, batch_id)
    if ended:
        store.notify_workers()
    return bool(ended)


def _close_batch(store: Store, batch_id: str) -> None:
    id_condition, now = batches.c.batch_id == batch_id, store.now()
    failures = select(func.sum(batch_entries.c.failed)).where(batch_entries.c.batch_id == batch_id)
    # One statement, because a failed member can be retried concurrently.
    summary_query = ENDED_BATCHES.where(id_condition).with_only_columns(
        batches.c.callbacks, failures.scalar_subquery()
    )
    with store.transaction() as connection:
        summary = connection.execute(summary_query).first()
        # Only the transaction that sets `finished_at` enqueues the callbacks.
        close_statement = update(batches).where(id_condition, batches.c.finished_at.is_(None))
        if summary and connection.execute(close_statement.values(finished_at=now)).rowcount:
            callbacks = msgspec.json.decode(summary[0], type=dict[str, Payload])
            events = ("on_failure" if summary[1] else "on_success", "on_finish")
            due = [_link_callback(callbacks[e], batch_id, now) for e in events if e in callbacks]
            inserts.insert_jobs(store, connection, due)


def _link_callback(callback: Payload, batch_id: str, now: float) -> Payload:
    call = read_call(callback.arguments)
    call.ended_batch_id = batch_id
    callback.arguments = to_json(call)
    resolve_relative_times(callback, now)
    return callback


def prune_batches(store: Store, before: float) -> int:
    """A batch stays until its callbacks have ended, since they may read its results."""
    expired = select(batches.c.batch_id, batches.c.callbacks).where(batches.c.finished_at <= before)
    batch_ids: list[str] = []
    last_id = ""
    with store.connect() as connection:
        while len(batch_ids) < MAX_BATCHES_PER_PASS:
            page = expired.where(batches.c.batch_id > last_id).order_by(batches.c.batch_id)
            if not (rows := connection.execute(page.limit(MAX_BATCHES_PER_PASS)).all()):
                break
            batch_ids += _find_unused(store, connection, dict(rows))
            last_id = rows[-1].batch_id
    if batch_ids:
        with store.transaction() as connection:
            for table in (batches, batch_entries, results):
                id_condition = store.dialect.build_in_clause(table.c.batch_id, batch_ids)
                connection.execute(delete(table).where(id_condition))
    return len(batch_ids)


def _find_unused(store: Store, connection: Connection, callbacks: dict[str, str]) -> set[str]:
    batch_ids = {
        callback.job_id: batch_id
        for batch_id, stored in callbacks.items()
        for callback in msgspec.json.decode(stored, type=dict[str, Payload]).values()
    }
    match, job_ids = store.dialect.build_in_clause, list(batch_ids)
    unended = select(jobs.c.job_id).where(match(jobs.c.job_id, job_ids))
    is_failed = skip_index(history.c.state) == "failed"
    failed = select(history.c.job_id).where(match(history.c.job_id, job_ids), is_failed)
    used = {batch_ids[job_id] for job_id in connection.scalars(union_all(unended, failed))}
    return callbacks.keys() - used
