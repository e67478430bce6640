"""Outcome counts and wait and run times for each job class."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median

from jobkit.adapters.stored import get_store
from jobkit.config.durations import Duration, to_seconds
from jobkit.core.app_state import AppState
from jobkit.store.queries import durations
from jobkit.store.queries.durations import ClassTimings
from jobkit.store.queries.durations import Timing as Timing
from jobkit.store.queries.statistics import count_retrying_jobs

#: Percentiles are exact up to this many jobs, divided among the classes, and estimated above it.
SAMPLE_SIZE = 100_000


@dataclass(frozen=True)
class ClassStatistics:
    """One job class in a period. Times are in seconds, and None if no job of the class ran."""

    job_class: str
    finished: int
    failed: int
    #: Jobs that had an error and now wait for another attempt, whatever the period.
    retrying: int
    wait_p50: float | None
    wait_p95: float | None
    run_p50: float | None
    run_p95: float | None


def get_statistics(app_state: AppState, since: Duration | datetime) -> list[ClassStatistics]:
    """`since` is a time, or a duration before now."""
    if not isinstance(since, datetime):
        start = app_state.now() - to_seconds(since)
    elif since.utcoffset() is None:
        raise ValueError(
            f"since must be a datetime with a time zone, or a duration; got {since!r}."
        )
    else:
        start = since.timestamp()
    return [summary for summary, _ in read_classes(app_state, start)]


def read_classes(
    app_state: AppState, since: float, job_class: str | None = None, sample_size: int = SAMPLE_SIZE
) -> list[tuple[ClassStatistics, list[Timing]]]:
    """Return each class's statistics with the timings that they summarize, ordered by name."""
    store = get_store(app_state)
    classes = durations.sample_timings(store, since, job_class, sample_size)
    retrying_counts = count_retrying_jobs(store)
    results = []
    for name in sorted({*classes, *retrying_counts}) if job_class is None else [job_class]:
        counts, timings = classes.get(name, ClassTimings(Counter(), []))
        summary = ClassStatistics(
            name,
            counts["finished"],
            counts["failed"],
            retrying_counts.get(name, 0),
            *compute_percentiles([timing.wait for timing in timings]),
            *compute_percentiles([timing.run for timing in timings]),
        )
        results.append((summary, timings))
    return results


def find_window_start(app_state: AppState, since: float, max_job_count: int) -> float:
    return durations.find_window_start(get_store(app_state), since, max_job_count)


def compute_percentiles(values: Sequence[float | None]) -> tuple[float, float] | tuple[None, None]:
    """Return the median, and the 95th percentile by nearest rank."""
    if not (ordered := sorted(value for value in values if value is not None)):
        return None, None
    return round(median(ordered), 6), round(ordered[math.ceil(len(ordered) * 0.95) - 1], 6)
