"""Speed and memory with a large backlog, a large history or many dead rows."""

from collections.abc import Iterator
from contextlib import ExitStack

import psutil

from benchmarks import timeline
from benchmarks.app.base import db
from benchmarks.app.jobs import PlainJob
from benchmarks.backends import jobkit
from benchmarks.environment import SCALE_DOWN
from benchmarks.probes import Metrics
from benchmarks.probes.timing import analyze_tables, compute_start_rate, time_drain
from benchmarks.probes.worker import Worker, get_heap_mib
from jobkit import Job, perform_all_later

BACKLOG = range(1_000_000 // SCALE_DOWN)
SAMPLE_SLOTS = BACKLOG[
    len(BACKLOG) // 10 :: len(BACKLOG) // 50
]  # Caches may fill during the first tenth.
LONG_WINDOW = 30


def measure_million(sample: int) -> Metrics:
    """Measure one backlog from enqueue to completion, because building it is slow.

    The rates are those of `sample` jobs: at the head of the backlog, then after all have finished.
    """
    jobkit.install()
    enqueue_growth = _enqueue_backlog()
    analyze_tables()
    drain_growth = _drain_backlog()
    return {
        "enqueue_growth": enqueue_growth,
        "drain_growth": drain_growth,
        "backlog": compute_start_rate(timeline.get_start_times(BACKLOG)[:sample]),
        "finished": _enqueue_and_drain(range(BACKLOG.stop, BACKLOG.stop + sample))["starts"],
    }


def measure_snapshot(backlog: int, hold: bool) -> Metrics:
    """While a snapshot is held, PostgreSQL cannot vacuum the rows that a drain deletes."""
    jobkit.install()
    with ExitStack() as stack:
        if hold:
            reader = stack.enter_context(db.engine.connect())
            reader.execution_options(isolation_level="REPEATABLE READ").exec_driver_sql("SELECT 1")
        return _enqueue_and_drain(range(backlog // SCALE_DOWN))


def _enqueue_backlog() -> float:
    process = psutil.Process()
    heaps = []

    def generate() -> Iterator[Job]:
        for slot in BACKLOG:
            if slot in SAMPLE_SLOTS:
                heaps.append(get_heap_mib(process))
            yield PlainJob(slot)

    perform_all_later(generate())
    return max(*heaps, get_heap_mib(process)) - heaps[0]


def _drain_backlog() -> float:
    heaps = []
    with Worker(jobkit.WORKER_COMMAND) as worker:
        for slot in (*SAMPLE_SLOTS, BACKLOG[-1]):
            worker.wait_for_start(slot)
            heaps.append(get_heap_mib(*worker.get_processes()))
        worker.wait_until(lambda: not jobkit.count_unfinished())
    return max(heaps) - heaps[0]


def _enqueue_and_drain(slots: range) -> Metrics:
    jobkit.enqueue_bulk(slots)
    analyze_tables()
    with Worker(jobkit.WORKER_COMMAND) as worker:
        return time_drain(worker, slots, jobkit.count_unfinished, window=LONG_WINDOW)
