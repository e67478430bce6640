"""Shared timers, so that every backend and feature is measured in the same way."""

from collections.abc import Callable, Sequence
from time import monotonic

from sqlalchemy import NullPool, create_engine

from benchmarks import timeline
from benchmarks.environment import IS_POSTGRESQL, URL
from benchmarks.probes import Metrics
from benchmarks.probes.worker import Worker

DRAIN_WINDOW = 2.0


def measure_enqueue_rate(send: Callable[[range], object], *, chunk: int, seconds: float) -> float:
    """Jobs sent per second, `chunk` new slots to a call, after one call to warm up."""
    first = timeline.CAPACITY  # These jobs never run, and must not repeat one that did.
    send(range(first - chunk, first))
    sent, started_at = 0, monotonic()
    while (elapsed := monotonic() - started_at) < seconds:
        send(range(first + sent, first + sent + chunk))
        sent += chunk
    return sent / elapsed


def analyze_tables() -> None:
    """Give PostgreSQL's planner the statistics that autovacuum would have gathered by now."""
    if IS_POSTGRESQL:
        with create_engine(URL, poolclass=NullPool).begin() as connection:
            connection.exec_driver_sql("ANALYZE")


def time_drain(
    worker: Worker,
    slots: range,
    count_unfinished: Callable[[], int],
    *,
    since: float | None = None,
    window: float = DRAIN_WINDOW,
) -> Metrics:
    """Time a worker from its first job, or from `since`, for at most `window` seconds.

    `drain` runs until the store has recorded the last job as done. `starts` does not query
    the store, so it stays exact when the backlog is slow to count.
    """
    worker.wait_until(lambda: timeline.any_started(slots))
    deadline = monotonic() + window
    worker.wait_until(lambda: timeline.all_started(slots) or monotonic() > deadline)
    ended_at, remaining_count = 0.0, 0

    def is_finished() -> bool:
        nonlocal ended_at, remaining_count
        ended_at, remaining_count = monotonic(), count_unfinished()  # Read the clock first.
        return not remaining_count or ended_at > deadline

    worker.wait_until(is_finished)
    if timeline.get_start_time(timeline.MUST_NOT_RUN):
        raise RuntimeError("A paused, blocked or future job was run.")
    if not remaining_count:  # Huey deletes a job just before it runs.
        worker.wait_until(lambda: timeline.all_started(slots), timeout=1)
    start_times = timeline.get_start_times(slots)
    return {
        "drain": (len(slots) - remaining_count) / (ended_at - (since or start_times[0])),
        "starts": compute_start_rate(start_times),
    }


def compute_start_rate(start_times: Sequence[float]) -> float:
    return (len(start_times) - 1) / (start_times[-1] - start_times[0])
