"""What jobkit's features cost: enqueued through the API, and run by the command-line worker."""

import subprocess
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from statistics import median
from time import monotonic

from benchmarks import timeline
from benchmarks.app.base import Order, db
from benchmarks.app.jobs import LimitOneJob, PlainJob
from benchmarks.backends import jobkit
from benchmarks.environment import SCALE_DOWN
from benchmarks.probes import Metrics, workloads
from benchmarks.probes.timing import analyze_tables, measure_enqueue_rate, time_drain
from benchmarks.probes.worker import Worker
from jobkit import perform_all_later

SINGLE_SECONDS = 0.25


def measure_throughput(name: str, backlog: int) -> Metrics:
    """Bulk enqueue, drain and single enqueue of the workload with this name."""
    jobkit.install()
    workload: workloads.Workload = getattr(workloads, f"build_{name}")()
    other_job_count, slots = jobkit.count_unfinished(), range(backlog)

    started_at = monotonic()
    workload.send(map(workload.build, slots))
    bulk = backlog / (monotonic() - started_at)

    analyze_tables()
    with Worker(workload.worker) as worker:
        drained = time_drain(worker, slots, lambda: jobkit.count_unfinished() - other_job_count)

    def enqueue_each(slots: range) -> None:
        for slot in slots:
            workload.build(slot).enqueue()

    single = measure_enqueue_rate(enqueue_each, chunk=20, seconds=SINGLE_SECONDS)
    return drained | {"bulk": bulk, "single": single}


def measure_due_drain(count: int) -> Metrics:
    """The drain of jobs that share one due time, counted from that time."""
    jobkit.install()
    slots = range(count // SCALE_DOWN)
    with Worker(jobkit.WORKER_COMMAND) as worker:
        PlainJob.perform_later(timeline.UNTIMED)
        worker.wait_for_start(timeline.UNTIMED)

        # The due time is fixed before the jobs are stored, so a sample says how long that takes.
        sample, started_at = len(slots) // 20, monotonic()
        future_job = PlainJob.set(wait=timedelta(days=1))
        perform_all_later(future_job.build(timeline.MUST_NOT_RUN) for _ in range(sample))
        delay = 1 + 1.5 * (monotonic() - started_at) * len(slots) / sample

        due = monotonic() + delay
        scheduled_job = PlainJob.set(wait_until=datetime.now(UTC) + timedelta(seconds=delay))
        perform_all_later(map(scheduled_job.build, slots))
        analyze_tables()
        if monotonic() > due:
            raise RuntimeError("The jobs became due before all were stored. Run this again.")
        return time_drain(
            worker, slots, lambda: jobkit.count_unfinished() - sample, since=due, window=5
        )


def measure_commits() -> Metrics:
    """Commits per second of an app that saves one row, with a job and without."""
    jobkit.install()

    def save(slots: range, *, with_job: bool) -> None:
        for slot in slots:
            db.session.add(Order(total=slot))
            if with_job:
                PlainJob.perform_later(slot)
            db.session.commit()

    def rate(*, with_job: bool) -> float:
        return measure_enqueue_rate(
            lambda slots: save(slots, with_job=with_job), chunk=20, seconds=0.4
        )

    return {"with_job": rate(with_job=True), "without_job": rate(with_job=False)}


def measure_slot_handoff() -> Metrics:
    """Milliseconds from the end of a job to the start of the next that its limit blocked."""
    jobkit.install()
    slots, seconds = range(30), 0.01
    perform_all_later(LimitOneJob(slot, seconds) for slot in slots)
    with Worker(jobkit.WORKER_COMMAND) as worker:
        worker.wait_until(lambda: timeline.all_started(slots))
    gaps = [
        1000 * (after - before - seconds)
        for before, after in pairwise(timeline.get_start_times(slots))
    ]
    return {"median": median(gaps), "slowest": max(gaps)}


def measure_commands(backlog: int) -> Metrics:
    """Milliseconds that each command takes with a backlog, start-up included."""
    jobkit.install()
    jobkit.enqueue_bulk(range(backlog))

    def time_command(*arguments: str) -> float:
        started_at = monotonic()
        subprocess.run([*jobkit.CLI, *arguments], stdout=subprocess.DEVNULL, check=True)
        return 1000 * (monotonic() - started_at)

    return {
        "enqueue": time_command("enqueue", f"{PlainJob.__module__}.{PlainJob.__name__}", "0"),
        "status": time_command("status"),
        "list": time_command("list", "--state", "ready"),
        "cancel": time_command("cancel", "--queue", "default", "--yes"),
    }
