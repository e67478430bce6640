"""Keeps the cost of admission independent of history, with state that is local to a process.

Only the pass that holds the admission lock uses this state, and only such passes insert the holds
of a limit, so their ids ascend in commit order.
"""

import time
from collections import deque
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from sqlalchemy import BigInteger, Connection, bindparam, func, select

from jobkit.store.claims import INITIAL_CURSOR, Cursor
from jobkit.store.dialects.base import Dialect
from jobkit.store.schema import AnySelect, Condition, holds

_SLOW_SCAN_THRESHOLD = 0.0005
_FULL_SCAN_TIME_SHARE, _MAX_FULL_SCAN_INTERVAL = 0.05, 2.0
_MIN_CACHED_COUNT = 2000
_CACHE_SECONDS_PER_HOLD = 3e-6  # About 20 times what it takes to count one.


class ScanBounds:
    """Where admission's index scans start.

    An old snapshot retains the index entries of every job and hold since it began. While they
    make scans slow, most passes start after them. A periodic full pass finds the rows that were
    committed behind the bounds.
    """

    def __init__(self) -> None:
        self._scan_delays = deque([0.0], maxlen=3)
        self._full_scan_at = 0.0
        self.reset()

    def reset(self) -> None:
        self.is_full_scan = True
        self.last_arrival = INITIAL_CURSOR
        self.min_expiry = 0.0
        self.first_hold_ids: dict[str, int] = {}
        self.first_waiters: dict[str, Cursor] = {}

    @property
    def is_slow(self) -> bool:
        return min(self._scan_delays) > _SLOW_SCAN_THRESHOLD

    def begin_pass(self) -> None:
        if self.is_slow and time.monotonic() < self._full_scan_at:
            self.is_full_scan = False
        else:
            self.reset()

    def record_full_scan(self, delay: float) -> None:
        """`delay` is the time that the scan took beyond a round trip and its rows."""
        self._scan_delays.append(delay)
        interval = min(4 * delay / _FULL_SCAN_TIME_SHARE, _MAX_FULL_SCAN_INTERVAL)  # Four indexes.
        self._full_scan_at = time.monotonic() + interval

    def get_first_hold_id(self, keys: Collection[str]) -> int:
        return min((self.first_hold_ids.get(key, 0) for key in keys), default=0)


class _CachedCount(NamedTuple):
    hold_count: int
    last_id: int
    expires_at: float


class HoldCounter:
    """Counts holds. A large rate window is recounted only periodically.

    In between, its count ignores deletions. That is an upper bound, so the limit still holds.
    """

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._cache: dict[str, _CachedCount] = {}

    def count_holds(
        self, connection: Connection, keys: Collection[str], first_id: int
    ) -> tuple[dict[str, int], dict[str, float]]:
        """Return each key's count, and for an upper bound, the seconds until it is recounted."""
        now = time.monotonic()
        self._cache = {key: entry for key, entry in self._cache.items() if entry.expires_at > now}
        counts, delays = {}, {}
        for key in self._cache.keys() & keys:
            entry = self._cache[key]
            for _, count, min_id in self.read_counts(connection, [key], entry.last_id):
                if min_id == entry.last_id:  # Otherwise SQLite can have reused later ids.
                    counts[key], delays[key] = entry.hold_count + count - 1, entry.expires_at - now
        for key, count, _ in self.read_counts(connection, {*keys} - counts.keys(), first_id):
            counts[key] = count
            if count >= _MIN_CACHED_COUNT and key.startswith("rate:"):
                last_id = connection.scalar(_LAST_HOLD, {"key": key}) or 0
                expires_at = time.monotonic() + count * _CACHE_SECONDS_PER_HOLD
                self._cache[key] = _CachedCount(count, last_id, expires_at)
        return counts, delays

    def read_counts(
        self, connection: Connection, keys: Collection[str], first_id: int
    ) -> list[tuple[str, int, int]]:
        """Return the name, count and lowest id of each key's holds from `first_id` on."""
        params = {"keys": [*keys], "first_id": first_id}
        query = _select_counts(self._dialect, first_id > 0)
        return [*connection.execute(query, params)] if keys else []


_LAST_HOLD = (
    select(holds.c.id)
    .where(holds.c.name == bindparam("key"), holds.c.job_row != 0)
    .order_by(holds.c.id.desc())
    .limit(1)
)


def find_holders(
    connection: Connection, dialect: Dialect, keys: Collection[str], first_id: int = 0
) -> dict[int, str]:
    """Return the key among `keys` that each job row holds.

    It is not joined to the jobs, since the planner could scan those first.
    """
    params = {"keys": [*keys], "first_id": first_id}
    query = _select_holders(dialect, first_id > 0)
    return dict(connection.execute(query, params).all()) if keys else {}


@cache
def _select_holders(dialect: Dialect, is_bounded: bool) -> AnySelect:
    query = select(holds.c.job_row, holds.c.name).where(holds.c.until.is_(None))
    return query.where(_match_holds(dialect, is_bounded))


def _match_holds(dialect: Dialect, is_bounded: bool) -> Condition:
    """Requires the bind parameter `keys`, and if `is_bounded`, `first_id`."""
    has_key = dialect.build_in_clause(holds.c.name, "keys")
    # A bound of 0 would invite the planner to scan the whole primary key.
    is_recent = holds.c.id >= bindparam("first_id", type_=BigInteger)
    return has_key & is_recent if is_bounded else has_key


@cache
def _select_counts(dialect: Dialect, is_bounded: bool) -> AnySelect:
    query = select(holds.c.name, func.count(), func.min(holds.c.id)).group_by(holds.c.name)
    return query.where(_match_holds(dialect, is_bounded))
