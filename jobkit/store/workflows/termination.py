"""After a workflow's end: cancel its children, run its compensations, and delete its history.

Each stage waits for the previous one, and the end of a child or a compensation is the next wake-up.
The `end` entry is `added` during the first stage, `waiting` during the second, and then `finished`.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, delete, insert, select, union_all, update

from jobkit.arguments import Call, read_call
from jobkit.payload import Payload, to_json
from jobkit.store import inserts, operations
from jobkit.store.connections import Store
from jobkit.store.relative_times import resolve_relative_times
from jobkit.store.schema import AnyRow, history, jobs, results, workflow_entries, workflow_events
from jobkit.store.workflows import endings
from jobkit.store.workflows.entries import delete_histories
from jobkit.workflow_history import FINAL_REPLAY_CLASS, generate_child_batch_id, get_child_id

_CANCEL_CHUNK_SIZE = 5000
_entry = workflow_entries.c


def advance_ended_workflows(
    store: Store, connection: Connection, workflow_ids: Sequence[str]
) -> set[str]:
    """Return the workflows that must be checked again, with no further wake-up."""
    if not workflow_ids:
        return set()
    end_entries = select(_entry.workflow_id, _entry.position).where(
        store.dialect.build_in_clause(_entry.workflow_id, workflow_ids),
        _entry.kind == "end",
        _entry.state != "finished",
    )
    postponed, busy = set[str](), set[str]()
    for workflow_id, position in connection.execute(end_entries).all():
        termination = _Termination(store, connection, workflow_id, position)
        if not termination.advance():
            (postponed if termination.must_repeat else busy).add(workflow_id)
    _delete_pruned(store, connection, list({*workflow_ids} - postponed - busy))
    return postponed


class _Termination:
    def __init__(self, store: Store, connection: Connection, workflow_id: str, end: int) -> None:
        self._store, self._connection = store, connection
        self._workflow_id, self._end_position = workflow_id, end
        self._is_own = _entry.workflow_id == workflow_id
        #: Whether a lock or a chunk's size has left work that no wake-up will announce.
        self.must_repeat = False

    def advance(self) -> bool:
        """Return whether every stage is complete."""
        # The `end` entry is the lock against another pass and against `kit.retry`.
        lock = select(workflow_entries).where(self._is_own, _entry.position == self._end_position)
        end = self._connection.execute(lock.with_for_update(skip_locked=True)).first()
        if end is None or end.kind != "end":
            self.must_repeat = True
            return False
        workflow = msgspec.json.decode(end.data, type=Payload)
        if end.state == "added":
            if not self._cancel_children():
                return False
            if end.name != "failed" and self._has_unreplayed_work():
                self._add_final_replay(workflow)
            self._update_entry(end.position, state="waiting")
        if not self._advance_compensations():
            return False
        self._update_entry(end.position, state="finished", ended_at=self._store.now())
        if workflow.batch_id:  # Its parent's compensations come after its own.
            endings.wake_parents_of(self._store, self._connection, [workflow.batch_id])
        return True

    def _cancel_children(self) -> bool:
        """Return whether they have all ended, and their own terminations are complete."""
        connection, dialect = self._connection, self._store.dialect
        open_calls = select(_entry.batch_id, _entry.child_count).where(
            self._is_own, _entry.kind == "children", _entry.state.in_(["waiting", "failed"])
        )
        for batch_id, child_count in connection.execute(open_calls).all():
            # A child that another workflow's child was merged into now runs for that workflow.
            adopted = select(results.c.id).where(
                results.c.awaited_job_id == jobs.c.job_id,
                results.c.state.is_(None),
                results.c.batch_id != batch_id,
            )
            members = select(jobs.c.id).where(jobs.c.batch_id == batch_id, ~adopted.exists())
            uncancelled = members.where(
                jobs.c.stop.is_distinct_from("cancel"), jobs.c.state != "finished"
            )
            lock = dialect.lock_rows(uncancelled.limit(_CANCEL_CHUNK_SIZE), "jobkit_jobs_batch")
            if rows := connection.scalars(lock).all():
                operations.mark_cancelled(self._store, connection, rows)
            if connection.scalar(members.limit(1)):
                self.must_repeat = connection.scalar(uncancelled.limit(1)) is not None
                return False
            terminating = select(_entry.position).where(
                _entry.workflow_id >= get_child_id(batch_id, 0),
                _entry.workflow_id < get_child_id(batch_id, child_count),
                _entry.kind == "end",
                _entry.state != "finished",
            )
            if connection.scalar(terminating.limit(1)):
                return False
        return True

    def _has_unreplayed_work(self) -> bool:
        """Whether its last call did work that an `add_compensation` may follow."""
        last_call = select(workflow_entries).where(
            self._is_own, _entry.position == self._end_position - 1
        )
        entry: AnyRow = self._connection.execute(last_call).one()
        if entry.kind != "children":
            return bool(entry.kind == "step" and entry.state == "finished")
        finished = select(results.c.id).where(
            results.c.batch_id == entry.batch_id, results.c.state == "finished"
        )
        return self._connection.scalar(finished.limit(1)) is not None

    def _add_final_replay(self, workflow: Payload) -> None:
        """As the newest compensation, it runs first. Those that it adds are newer still."""
        call = read_call(workflow.arguments)
        replay_call = Call([self._workflow_id], ["workflow_id"], {}, call.metadata, call.contexts)
        job = msgspec.structs.replace(
            workflow, job_class=FINAL_REPLAY_CLASS, arguments=to_json(replay_call)
        )
        entry = {
            "workflow_id": self._workflow_id,
            "position": self._end_position + 1,
            "kind": "compensation",
            "name": "final replay",
            "occurrence": 0,
            "state": "added",
            "started_at": self._store.now(),
            "data": self._store.escape_json(to_json(job)),
        }
        self._connection.execute(insert(workflow_entries), entry)

    def _advance_compensations(self) -> bool:
        """Start the newest compensation that has not run. Return whether none is left."""
        connection, now = self._connection, self._store.now()
        compensations = select(workflow_entries).where(self._is_own, _entry.kind == "compensation")
        if started := connection.execute(compensations.where(_entry.state == "waiting")).first():
            if connection.scalar(select(jobs.c.id).where(jobs.c.batch_id == started.batch_id)):
                return False
            self._update_entry(started.position, state="finished", ended_at=now)
        newest = compensations.where(_entry.state == "added").order_by(_entry.position.desc())
        if (entry := connection.execute(newest.limit(1)).first()) is None:
            return True
        job = msgspec.json.decode(entry.data, type=Payload)
        batch_id = job.batch_id = generate_child_batch_id()
        job.job_id = get_child_id(batch_id, 0)
        resolve_relative_times(job, now)
        inserts.insert_jobs(self._store, connection, [job])
        self._update_entry(
            entry.position, state="waiting", batch_id=batch_id, child_count=1, started_at=now
        )
        return False

    def _update_entry(self, position: int, **changes: Any) -> None:
        entry = update(workflow_entries).where(self._is_own, _entry.position == position)
        self._connection.execute(entry, changes)


def _delete_pruned(store: Store, connection: Connection, workflow_ids: Sequence[str]) -> None:
    match = store.dialect.build_in_clause
    # One statement, so that a retry, which moves the job between the tables, cannot hide it.
    kept = union_all(
        *(select(t.c.job_id).where(match(t.c.job_id, workflow_ids)) for t in (jobs, history))
    )
    if workflow_ids and (pruned := list({*workflow_ids} - {*connection.scalars(kept)})):
        delete_histories(store, connection, pruned)
        events = match(workflow_events.c.workflow_id, pruned)
        connection.execute(delete(workflow_events).where(events))
