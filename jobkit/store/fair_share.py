"""Weighted round-robin over the share keys of one queue and priority.

Each worker keeps its own position, so an enqueue only inserts a row and no state is shared. A key
of weight `w` has a turn at each multiple of `1 / w` in virtual time. A round visits every key
once, and covers an interval of that time.
"""

import math
import secrets
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import repeat
from typing import Any, NamedTuple
from weakref import proxy

from sqlalchemy import Connection, Integer, bindparam, select

from jobkit.store.connections import Store
from jobkit.store.dialects.base import Dialect
from jobkit.store.schema import AnySelect, Condition, jobs

# A page's rows are claimed in the order of their ids, so a large page writes fewer table pages.
_MIN_PAGE_SIZE, _MAX_PAGE_SIZE, _CLAIMS_PER_PAGE = 100, 32_000, 100
_MAX_TURNS_PER_KEY = 10_000  # In one round.
_MAX_READ_FACTOR = 4  # The rows that one read may return for each turn.
_NO_KEY = ""  # Stands for all jobs that have no share key.

_IS_FAIR = jobs.c.state == "fair"
_IN_SCOPE = (jobs.c.queue == bindparam("queue"), jobs.c.priority == bindparam("priority"))
_KEY_ROWS = select(jobs.c.id, jobs.c.priority, jobs.c.share_key.label("group_key")).where(
    _IS_FAIR, jobs.c.worker_id.is_(None)
)
_UNKEYED_ROWS = (
    select(jobs.c.id)
    .where(jobs.c.state == "ready", jobs.c.queue == bindparam("queue"))
    # With `=`, the planner could filter the whole table in the order of its ids.
    .where(jobs.c.priority.between(bindparam("priority"), bindparam("priority")))
    .order_by(jobs.c.priority, jobs.c.id)
    .limit(bindparam("limit", type_=Integer))
)


class _KeyHead(NamedTuple):
    key: str
    weight: float
    row: int


class FairShareCursor:
    def __init__(self, store: Store, queue: str, priority: int) -> None:
        self._store = proxy(store)
        self._scope = {"queue": queue, "priority": priority}
        self._planned_rows: deque[int] = deque()
        self._after_key = _NO_KEY
        self._round_start = self._round_end = 0.0

    def take(self, count: int, *where: Condition) -> list[int]:
        """Return up to `count` rows in turn order, or none if no job is ready."""
        while not self._planned_rows:
            with self._store.connect_for_index_scans() as connection:
                reader = _Reader(self._store.dialect, connection, self._scope, where)
                if not self._plan_page(reader, count):
                    return []
        return [self._planned_rows.popleft() for _ in range(min(count, len(self._planned_rows)))]

    def _plan_page(self, reader: _Reader, count: int) -> bool:
        """Plan the turns of the next page of keys. Return False if there are no keys at all."""
        page_size = min(max(count * _CLAIMS_PER_PAGE, _MIN_PAGE_SIZE), _MAX_PAGE_SIZE)
        is_new_round = self._after_key == _NO_KEY
        heads = reader.read_heads(self._after_key, page_size)
        self._after_key = max(heads).key if len(heads) == page_size else _NO_KEY
        if is_new_round:
            heads += [_KeyHead(_NO_KEY, 1, row) for row in reader.read_unkeyed_rows(1)]
            if not heads:
                return False
            if self._after_key and not self._round_end:
                # Or workers that often restart would never reach the last keys.
                self._after_key = secrets.token_hex(8)
            # About one turn for each key, or more if that would not fill the claim.
            duration = max(count, len(heads)) / sum(head.weight for head in heads)
            self._round_start, self._round_end = self._round_end, self._round_end + duration
        self._plan_turns(reader, heads)
        return True

    def _plan_turns(self, reader: _Reader, heads: Sequence[_KeyHead]) -> None:
        turn_times = {weight: self._list_turns(weight) for weight in {h.weight for h in heads}}
        counts = {weight: len(times) for weight, times in turn_times.items()}
        max_count = max(counts.values(), default=0)
        # Other workers claim rows between two reads, which would favor the keys that are read last.
        if max_count * len(heads) <= _MAX_READ_FACTOR * sum(counts[h.weight] for h in heads):
            counts = dict.fromkeys(counts, max_count)
        heads_by_count: dict[int, list[_KeyHead]] = defaultdict(list)
        for head in heads:
            heads_by_count[counts[head.weight]].append(head)
        plan: list[tuple[float, int, int]] = []  # Equal times go by the age of the key's first job.
        for count, same_count in heads_by_count.items():
            if count == 1:
                plan += [(t, row, row) for _, weight, row in same_count for t in turn_times[weight]]
            elif count:
                rows = reader.read_rows([head.key for head in same_count], count)
                for key, weight, first_row in same_count:
                    plan += zip(turn_times[weight], repeat(first_row), sorted(rows[key]))
        self._planned_rows.extend([row for _, _, row in sorted(plan)])

    def _list_turns(self, weight: float) -> list[float]:
        """Return the virtual times in this round at which a key of `weight` has a turn."""
        turns = range(math.ceil(self._round_start * weight), math.ceil(self._round_end * weight))
        return [turn / weight for turn in turns[:_MAX_TURNS_PER_KEY]]


class _Reader(NamedTuple):
    dialect: Dialect
    connection: Connection
    scope: dict[str, Any]
    where: tuple[Condition, ...]

    def read_heads(self, after_key: str, limit: int) -> list[_KeyHead]:
        params = self.scope | {"after_key": after_key, "limit": limit}
        rows = self.connection.execute(_select_heads(self.dialect, *self.where), params).all()
        return [*map(_KeyHead._make, rows)]

    def read_unkeyed_rows(self, limit: int) -> Sequence[int]:
        query = _UNKEYED_ROWS.where(*self.where) if self.where else _UNKEYED_ROWS
        return self.connection.scalars(query, self.scope | {"limit": limit}).all()

    def read_rows(self, keys: Sequence[str], limit: int) -> dict[str, list[int]]:
        """Return the first `limit` rows of each key."""
        in_scope = [jobs.c[name] == value for name, value in self.scope.items()]
        head = _KEY_ROWS.where(*in_scope, *self.where).limit(limit)
        heads = self.dialect.select_for_each(keys, partial(self.dialect.filter_share_key, head))
        rows = defaultdict(list)
        for row, group_key in self.connection.execute(select(heads.c.id, heads.c.group_key)).all():
            rows[group_key].append(row)
        if _NO_KEY in keys:
            rows[_NO_KEY] += self.read_unkeyed_rows(limit)
        return rows


@lru_cache(8)
def _select_heads(dialect: Dialect, *where: Condition) -> AnySelect:
    return dialect.select_share_heads(_IS_FAIR, *_IN_SCOPE, *where)
