"""Keeps a chunk, which loads its records early, from overwriting a concurrent change."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import NO_VALUE, InstanceState, Mapper, Session

from jobkit.orm.records import execute_locking, match_keys

type RecordKey = tuple[str, tuple[Any, ...]]  # The model's name, and the primary key.


class _RecordLocks:
    """Makes the chunks of one process take turns on a record, so that none has to run again."""

    def __init__(self) -> None:
        self._held_keys: set[RecordKey] = set()
        self._condition = threading.Condition()

    @contextmanager
    def hold(self, keys: set[RecordKey]) -> Iterator[None]:
        with self._condition:
            self._condition.wait_for(partial(self._held_keys.isdisjoint, keys))
            self._held_keys |= keys
        try:
            yield
        finally:
            with self._condition:
                self._held_keys -= keys
                self._condition.notify_all()


record_locks = _RecordLocks()


def lock_unchanged_rows(session: Session, states: Collection[InstanceState[Any]]) -> bool:
    """Lock the rows of modified records. Return False if a column to be written has changed."""
    states_by_mapper: defaultdict[Mapper[Any], list[InstanceState[Any]]] = defaultdict(list)
    for state in states:
        states_by_mapper[state.mapper].append(state)
    return all(_lock_and_compare(session, *group) for group in states_by_mapper.items())


def _lock_and_compare(
    session: Session, mapper: Mapper[Any], states: list[InstanceState[Any]]
) -> bool:
    loaded_values = {state.identity: state.committed_state for state in states}
    names = [*set().union(*loaded_values.values()).intersection(mapper.column_attrs.keys())]
    columns = [mapper.attrs[name].class_attribute for name in names]
    is_equal = {column.key: column.type.compare_values for column in columns}
    key_length = len(mapper.primary_key)
    for condition in match_keys(session, mapper, filter(None, loaded_values)) if names else ():
        query = select(*mapper.primary_key, *columns).select_from(mapper).where(condition)
        for row in execute_locking(session, mapper, query):
            loaded = loaded_values[row[:key_length]]
            for column, value in zip(columns, row[key_length:], strict=True):
                previous = loaded.get(column.key, NO_VALUE)
                if previous is not NO_VALUE and is_equal[column.key](previous, value) is not True:
                    return False
    return True
