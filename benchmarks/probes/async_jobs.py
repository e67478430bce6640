"""Async jobs that spend their time waiting."""

import time

from benchmarks import timeline
from benchmarks.backends import import_backend
from benchmarks.probes import Metrics
from benchmarks.probes.timing import analyze_tables
from benchmarks.probes.worker import Worker

SLEEP_SECONDS = 1


def measure_sleeps(job_count: int) -> Metrics:
    """Milliseconds from the first start until all jobs are recorded, and the worker's threads."""
    backend, slots = import_backend(), range(job_count)
    backend.install()
    backend.enqueue_async_sleeps(slots, SLEEP_SECONDS)
    analyze_tables()
    with Worker(backend.build_async_worker_command(job_count)) as worker:
        worker.wait_until(lambda: timeline.all_started(slots))
        thread_count = sum(process.num_threads() for process in worker.get_processes())
        first_start, *_, last_start = timeline.get_start_times(slots)
        time.sleep(max(last_start + SLEEP_SECONDS - time.monotonic(), 0))  # Polling takes CPU.
        worker.wait_until(lambda: not backend.count_unfinished())
        return {"duration": 1000 * (time.monotonic() - first_start), "threads": thread_count}
