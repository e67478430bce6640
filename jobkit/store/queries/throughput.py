"""Counts of finished and failed jobs in recent time buckets."""

import time
from collections.abc import Sequence
from functools import cache
from itertools import batched
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import Double, bindparam, func, select

from jobkit.store.connections import Store
from jobkit.store.schema import AnySelect, history

# Seconds that one call can spend counting. The next call resumes from the cache.
_TIME_BUDGET = 0.08
# A worker's clock or commit can lag, so a bucket is final only this many seconds after its end.
_FINALIZE_DELAY = 30
_CHUNK_SIZE = 4

# Finished counts are slow to compute and immutable. Failed counts change when a job is retried.
_finished_counts: WeakKeyDictionary[Store, dict[int, dict[int, int]]] = WeakKeyDictionary()


class TimeBucket(NamedTuple):
    start: int
    #: None if the time budget ran out before this bucket was counted.
    finished: int | None
    failed: int


def count_recent_jobs(store: Store, width: int, bucket_count: int) -> list[TimeBucket]:
    """Return the last `bucket_count` buckets of `width` seconds. The last one is incomplete."""
    now = store.now()
    starts = [(int(now // width) - offset) * width for offset in range(bucket_count)]
    cached = _finished_counts.setdefault(store, {})
    finished = {start: n for start, n in cached.get(width, {}).items() if start in starts}
    deadline = time.monotonic() + _TIME_BUDGET
    for chunk in batched([s for s in starts if s not in finished], _CHUNK_SIZE, strict=False):
        finished |= _count_buckets(store, "finished", chunk, width)
        if time.monotonic() > deadline:
            break
    cached[width] = {s: n for s, n in finished.items() if s + width + _FINALIZE_DELAY < now}
    failed = _count_buckets(store, "failed", starts, width)
    return [TimeBucket(start, finished.get(start), failed[start]) for start in reversed(starts)]


def _count_buckets(store: Store, state: str, starts: Sequence[int], width: int) -> dict[int, int]:
    params = {"state": state, "width": width} | {f"start_{n}": at for n, at in enumerate(starts)}
    with store.connect() as connection:
        counts = connection.execute(_build_count_query(len(starts)), params).one()
    return dict(zip(starts, counts, strict=True))


@cache
def _build_count_query(bucket_count: int) -> AnySelect:
    at, width = history.c.finished_at, bindparam("width", type_=Double)
    counted = select(func.count()).where(history.c.state == bindparam("state"))
    starts = (bindparam(f"start_{n}", type_=Double) for n in range(bucket_count))
    return select(*(counted.where(at >= s, at < s + width).scalar_subquery() for s in starts))
