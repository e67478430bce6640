"""jobkit, with no tuning: durable commits, history kept, and an app context for each job."""

from benchmarks.app.base import app, db
from benchmarks.app.jobs import AsyncSleepingJob, PlainJob, kit
from benchmarks.backends import build_python_command
from jobkit import perform_all_later

CLI = build_python_command("jobkit", "--app", "benchmarks.app.jobs:app")
WORKER_COMMAND = TUNED_WORKER_COMMAND = [*CLI, "work", "--log-level", "warning"]
NO_HISTORY_WORKER_COMMAND = ["env", "JOBKIT_KEEP_FINISHED_FOR=0", *WORKER_COMMAND]


def install() -> None:
    app.app_context().push()
    db.create_all()


def enqueue_each(slots: range) -> None:
    for slot in slots:
        PlainJob.perform_later(slot)


def enqueue_bulk(slots: range) -> None:
    perform_all_later(PlainJob(slot) for slot in slots)


def enqueue_async_sleeps(slots: range, seconds: int) -> None:
    perform_all_later(AsyncSleepingJob(slot, seconds) for slot in slots)


def build_async_worker_command(concurrency: int) -> list[str]:
    return [*CLI, "work", "--async-concurrency", str(concurrency)]


def count_unfinished() -> int:
    counts = kit.counts()
    if counts["failed"] or counts["discarded"]:
        raise RuntimeError(f"Jobs ended without finishing, so the rate is invalid: {counts}")
    return sum(counts[state] for state in ("scheduled", "blocked", "ready", "running"))
