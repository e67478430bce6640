"""Makes jobs that share a session see what they would if each had committed before the next.

A flush after each job would cost most of what a chunk saves. So it is deferred for as long as
each job changes only its own records, which no earlier job of the chunk has changed.
"""

import operator
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from sqlalchemy import Column, Connection, event
from sqlalchemy.orm import MANYTOONE, InstanceState, ORMExecuteState, RelationshipProperty, Session
from sqlalchemy.orm.attributes import instance_state
from sqlalchemy.sql import ClauseElement

from jobkit.orm.record_locks import lock_unchanged_rows
from jobkit.orm.records import fetch_existing_records
from jobkit.orm.statements import classify_statement
from jobkit.orm.transactions import Transaction

_INDEPENDENT: dict[str, Any] = {"autoflush": False, "jobkit_is_independent": True}


class ChunkConflict(Exception):
    """A job changed a record that another job or another process had changed unnoticed."""


class ChunkSession:
    def __init__(self, session: Session, *, defers_flush: bool, locks_records: bool) -> None:
        self._session, self.locks_records = session, locks_records
        self._defers_flush = defers_flush and session.autoflush
        # Preloaded records that no job has used, with their number of loaded attributes.
        self._unused: dict[InstanceState[Any], int] = {}
        self._deferred: dict[InstanceState[Any], dict[str, Any]] = {}  # With the attribute values.
        self._preloaded: list[object] = []  # The session references them only weakly.
        self._preloaded_relationships: set[RelationshipProperty[Any]] = set()
        self._unlocked: set[InstanceState[Any]] = set()  # Preloaded, and not flushed since.
        self._job_states: list[InstanceState[Any]] = []
        self._transaction = Transaction.of(session)
        self._add_count = self._addition_count = 0
        self._added_classes: set[type] = set()
        self._is_deferring = False  # Whether an earlier job's changes may be unflushed.
        self._is_flushing = self.has_conflict = self._has_derived_values = False
        self.has_stale_records = False
        # Of the current job: whether it executed SQL, and whether that changed unknown rows.
        self._has_executed = self._has_unknown_changes = False
        event.listen(session, "before_flush", self._on_flush_start)
        event.listen(session, "after_flush_postexec", self._on_flush_end)
        event.listen(session, "transient_to_pending", self._on_add)
        event.listen(session, "do_orm_execute", self._on_orm_execute)
        event.listen(session, "after_begin", self._on_begin)

    def add_preloaded(self, records: Iterable[object]) -> None:
        self._preloaded += records
        self._unused = {state: len(state.dict) for state in map(instance_state, self._preloaded)}
        if not self.locks_records:
            self._unlocked.update(self._unused)
        samples = {state.mapper: state for state in self._session.identity_map.all_states()}
        self._has_derived_values = any(map(_has_derived_values, samples.values()))

    def begin_job(self, records: Iterable[object]) -> bool:
        """Call it with a job's preloaded `records`. Return whether they need no reload."""
        self._job_states = [*map(instance_state, records)]
        if not self._deferred.keys().isdisjoint(self._job_states):
            self._synchronize()
        sizes = [self._unused.pop(state, 0) for state in self._job_states]
        return all(sizes)

    def end_loading(self) -> None:
        self._has_executed = False
        self._addition_count = self._count_additions()

    def has_job_changes(self) -> bool:
        """Whether the current job may have changed anything."""
        modified = self._get_modified_states()
        has_additions = self._count_additions() != self._addition_count
        return bool(modified) or has_additions or self._changes_other_records(modified)

    def end_job(self) -> None:
        modified = self._get_modified_states()
        if self._has_derived_values or self._changes_other_records(modified):
            self._defers_flush = False
        if not self._defers_flush or any(map(_has_sql_expression, modified)):
            self._synchronize()
        else:
            self._is_deferring = True
            self._deferred.update((state, state.dict.copy()) for state in modified)

    def flush(self) -> None:
        self._session.flush()
        self._is_deferring = False
        if self.has_conflict or self.has_stale_records:
            raise ChunkConflict

    def _get_modified_states(self) -> list[InstanceState[Any]]:
        return [state for state in self._job_states if state.modified]

    def _changes_other_records(self, modified: list[InstanceState[Any]]) -> bool:
        session = self._session
        if self._has_executed or session.deleted:
            return True
        # `session.dirty` copies this set, which would make a chunk's cost quadratic.
        return len(session.identity_map._modified) > len(self._deferred) + len({*modified})

    def _count_additions(self) -> int:
        """Count the records that jobs have added, and their enqueues."""
        return self._add_count + sum(len(scope.pending) for scope in self._transaction.scopes)

    def _on_add(self, _session: Session, record: object) -> None:
        self._add_count += 1
        self._added_classes.add(type(record))

    def _on_orm_execute(self, execution: ORMExecuteState) -> None:
        """No deferred change can affect the lazy load of a parent that is not in the session."""
        is_lazy_load = execution.is_select and execution.lazy_loaded_from is not None
        if not (self._defers_flush and is_lazy_load and (path := execution.loader_strategy_path)):
            return
        if (
            isinstance(relationship := path[-1], RelationshipProperty)
            and _loads_one_plain_row(relationship)
            and not any(issubclass(cls, relationship.mapper.class_) for cls in self._added_classes)
            and not self.has_job_changes()
        ):
            execution.update_execution_options(**_INDEPENDENT)
            if not (self.locks_records or relationship in self._preloaded_relationships):
                self._preloaded_relationships.add(relationship)
                self._preload_parents(relationship)

    def _preload_parents(self, relationship: RelationshipProperty[Any]) -> None:
        """The later jobs' lazy loads then find their parents in the session."""
        [local_column] = relationship.local_columns
        name = relationship.parent.get_property_by_column(local_column).key
        keys = [
            (key,)
            for state in self._unused
            if state.mapper.isa(relationship.parent) and (key := state.dict.get(name)) is not None
        ]
        model = relationship.mapper.class_
        parents = fetch_existing_records(self._session, model, keys, options=_INDEPENDENT).values()
        self._preloaded += parents
        self._unlocked.update(map(instance_state, parents))

    def _synchronize(self) -> None:
        """Flush and expire, as a commit does, but keep the records that are still as preloaded."""
        self.flush()
        if self._has_unknown_changes or self._has_derived_values:
            self._unused, self._has_unknown_changes = {}, False
        for state in self._session.identity_map.all_states():
            size, record = len(state.dict), state.obj()
            if size > 1 and self._unused.get(state) != size and record is not None:
                self._session.expire(record)

    def _on_flush_start(self, session: Session, *_: object) -> None:
        for state, values in self._deferred.items():
            current = state.dict
            self.has_conflict |= any(values.get(k, v) is not v for k, v in current.items())
            self.has_conflict |= len(current) != len(values)
        changed = [*map(instance_state, session.dirty)]
        for state in changed:
            self._unused.pop(state, None)
        self._has_unknown_changes |= bool(session.deleted)  # The database may cascade.
        self._deferred, self._is_deferring = {}, False
        self._has_executed = self._is_flushing = True
        if unlocked := self._unlocked.intersection(changed):
            self._unlocked -= unlocked
            self.has_stale_records |= not lock_unchanged_rows(session, unlocked)

    def _on_flush_end(self, *_: object) -> None:
        self._is_flushing = False

    def _on_begin(self, _session: Session, _transaction: object, connection: Connection) -> None:
        event.listen(connection, "before_cursor_execute", self._on_execute)

    def _on_execute(
        self,
        _connection: object,
        _cursor: object,
        statement: str,
        _: object,
        context: Any,
        *__: object,
    ) -> None:
        if self._is_flushing or " jobkit_" in statement or ".jobkit_" in statement:
            return
        if context and context.execution_options.get("jobkit_is_independent"):
            return
        # Autoflush comes first, unless the job has disabled it or uses the connection directly.
        self.has_conflict |= self._is_deferring and bool(self._deferred or self._session.new)
        self._has_executed = True
        self._has_unknown_changes |= classify_statement(statement) != "read"


def _has_sql_expression(state: InstanceState[Any]) -> bool:
    """Until its flush, the next job would read the expression, or overwrite it."""
    values = map(state.dict.get, state.committed_state)
    return any(isinstance(v, ClauseElement) or hasattr(v, "__clause_element__") for v in values)


def _has_derived_values(state: InstanceState[Any]) -> bool:
    """Whether a change to another row can make a loaded attribute stale."""
    return any(
        relationship.direction is not MANYTOONE and relationship.key in state.dict
        for relationship in state.mapper.relationships
    ) or any(
        not isinstance(attribute.columns[0], Column) and attribute.key in state.dict
        for attribute in state.mapper.column_attrs
    )


@lru_cache(maxsize=512)
def _loads_one_plain_row(relationship: RelationshipProperty[Any]) -> bool:
    """Whether it selects by primary key, and loads nothing that depends on other rows."""
    join, mappers = relationship.primaryjoin, relationship.mapper.self_and_descendants
    return (
        relationship.direction is MANYTOONE
        and getattr(join, "operator", None) is operator.eq
        and relationship.remote_side == {*relationship.mapper.primary_key}
        and all(other.lazy == "select" for mapper in mappers for other in mapper.relationships)
        and all(isinstance(a.columns[0], Column) for m in mappers for a in m.column_attrs)
    )
