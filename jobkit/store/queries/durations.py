"""Counts and samples of the wait and run times of jobs that ended recently."""

from collections import Counter, defaultdict
from typing import NamedTuple

from sqlalchemy import case, func, select

from jobkit.store.connections import Store
from jobkit.store.queries.filters import JobFilter
from jobkit.store.schema import history

# Multiplying row ids by this ratio, the golden one, spreads them evenly whatever their period.
_MULTIPLIER, _MODULUS = 618_036, 1_000_003


class Timing(NamedTuple):
    finished_at: float
    #: None for a job that resumed, since the time at which it became due again is not stored.
    wait: float | None
    run: float


class ClassTimings(NamedTuple):
    counts: Counter[str]  # By state.
    timings: list[Timing]


def find_window_start(store: Store, since: float, max_row_count: int) -> float:
    """Return `since`, or a later time after which at most `max_row_count` jobs ended in a state."""
    finished_at = history.c.finished_at
    starts = [since]
    with store.connect() as connection:
        for state in ("finished", "failed"):
            times = select(finished_at).where(history.c.state == state, finished_at >= since)
            oldest = times.order_by(finished_at.desc()).offset(max_row_count).limit(1)
            starts += connection.scalars(oldest)
    return max(starts)


def sample_timings(
    store: Store, since: float, job_class: str | None, sample_size: int
) -> dict[str, ClassTimings]:
    """Count exactly. Sample about `sample_size` timings, divided evenly among the classes."""
    names = () if job_class is None else (job_class,)
    job_filter = JobFilter(
        states=("finished", "failed"), since=since, job_classes=names, exact=True
    )
    conditions, keys = job_filter.match_all(history), (history.c.job_class, history.c.state)
    classes: defaultdict[str, ClassTimings] = defaultdict(lambda: ClassTimings(Counter(), []))
    with store.connect() as connection:
        for name, state, job_count in connection.execute(
            select(*keys, func.count()).where(*conditions).group_by(*keys)
        ):
            classes[name].counts[state] = job_count
        class_size = max(sample_size // (len(classes) or 1), 100)
        thresholds = {
            name: _MODULUS * class_size // total
            for name, summary in classes.items()
            if (total := summary.counts.total()) > class_size
        }
        if thresholds:
            threshold = case(thresholds, value=history.c.job_class, else_=_MODULUS)
            conditions.append(
                func.abs(history.c.id) % _MODULUS * _MULTIPLIER % _MODULUS < threshold
            )
        times = (
            history.c[f"{event}_at"] for event in ("enqueued", "scheduled", "started", "finished")
        )
        query = select(history.c.job_class, history.c.steps.is_not(None), *times)
        rows = connection.execute(query.where(history.c.started_at.is_not(None), *conditions))
        for name, has_resumed, enqueued_at, scheduled_at, started_at, finished_at in rows:
            wait = None if has_resumed else max(started_at - max(enqueued_at, scheduled_at or 0), 0)
            classes[name].timings.append(
                Timing(finished_at, wait, max(finished_at - started_at, 0))
            )
    return dict(classes)
