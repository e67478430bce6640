"""How well a worker uses its threads, the cores and memory."""

import time

from benchmarks import timeline
from benchmarks.app.jobs import CpuBoundJob, PlainJob, SleepingJob
from benchmarks.backends import build_python_command, jobkit
from benchmarks.probes import Metrics
from benchmarks.probes.timing import time_drain
from benchmarks.probes.worker import MIB, Worker
from jobkit import perform_all_later

THREADS = 50
IDLE_SECONDS = 2


def measure_even_sleeps() -> Metrics:
    return _measure_utilisation([0.01] * 7500)


def measure_mixed_sleeps() -> Metrics:
    return _measure_utilisation(([0.001] * 99 + [1.0]) * 125)


def _measure_utilisation(durations: list[float]) -> Metrics:
    """The share of thread time spent in jobs, for as long as there were jobs left to start.

    A job counts for the sleep that it asked for, so waiting for the GIL does not count.
    """
    jobkit.install()
    slots = range(len(durations))
    perform_all_later(map(SleepingJob, slots, durations, strict=True))
    with Worker([*jobkit.WORKER_COMMAND, "--threads", str(THREADS)]) as worker:
        worker.wait_until(lambda: timeline.all_started(slots))
    first, *_, last = timeline.get_start_times(slots)
    busy = sum(min(durations[slot], last - timeline.get_start_time(slot)) for slot in slots)
    return {"busy": 100 * busy / (THREADS * (last - first))}


def measure_cpu_bound(processes: int) -> Metrics:
    jobkit.install()
    slots = range(600 * processes)  # Five seconds, so that start-up and the last job count little.
    perform_all_later(map(CpuBoundJob, slots))
    with Worker([*jobkit.WORKER_COMMAND, "--processes", str(processes)]) as worker:
        return time_drain(worker, slots, jobkit.count_unfinished, window=10)


def measure_idle() -> Metrics:
    """An idle worker's CPU use, and its memory beyond that of the app without jobkit.

    `process` compares the largest single process by RSS. `tree` compares the supervisor and its
    children together by PSS, which counts a page that they share once.
    """
    jobkit.install()
    with Worker(build_python_command("benchmarks.app.without_jobkit")) as app:
        app.wait_for_start(0)
        app_usage = app.get_processes()[0].memory_full_info()

    PlainJob.perform_later(1)
    with Worker(jobkit.WORKER_COMMAND) as worker:
        worker.wait_for_start(1)
        worker.wait_until(lambda: not jobkit.count_unfinished())
        before = worker.get_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        cpu_seconds = worker.get_cpu_seconds() - before
        usages = [process.memory_full_info() for process in worker.get_processes()]
    return {
        "cpu": 100 * cpu_seconds / IDLE_SECONDS,
        "process": (max(usage.rss for usage in usages) - app_usage.rss) / MIB,
        "tree": (sum(usage.pss for usage in usages) - app_usage.pss) / MIB,
    }
