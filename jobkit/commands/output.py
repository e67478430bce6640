"""The text of `jobkit status`, `stats`, `list` and `show`."""

import time
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo

from jobkit.admin.brokers import BrokerFailure
from jobkit.admin.fair_share import FairShareKey
from jobkit.admin.formatting import (
    format_count,
    format_duration,
    format_error,
    format_progress,
    format_relative_time,
    format_timestamp,
    get_short_name,
)
from jobkit.admin.job_view import JobView
from jobkit.admin.statistics import ClassStatistics
from jobkit.admin.status import OutboxStatus, QueueStatus, Status, WorkerStatus
from jobkit.admin.timeline import Timeline, TimelineEntry
from jobkit.arguments.masking import format_stored_value
from jobkit.commands.terminal import echo, echo_block, echo_heading, echo_table


def _echo_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        echo(f"Warning: {warning}", "yellow")
    if warnings:
        echo()


def echo_broker_status(title: str, outbox: OutboxStatus, warnings: Sequence[str]) -> None:
    _echo_warnings(warnings)
    _echo_outbox(outbox)
    echo(f"{title} keeps no record of waiting jobs. For its failed ones, run `jobkit list`.")


def _echo_outbox(outbox: OutboxStatus) -> None:
    age = "" if outbox.oldest_age is None else f", for up to {format_duration(outbox.oldest_age)}"
    echo(f"Unsent in the outbox: {format_count(outbox.job_count, 'job')}{age}.")


def echo_status(status: Status, fair_share_keys: Sequence[FairShareKey]) -> None:
    _echo_warnings(status.warnings)
    echo_table(
        [
            (state, n, "or more" if state in status.capped else "")
            for state, n in status.counts.items()
        ],
        ["State", "Jobs", ""],
    )
    if status.retrying:
        jobs = format_count(status.retrying, "job")
        echo()
        echo(f"Waiting to retry after an error: {jobs}. See `jobkit list --retrying`.", "yellow")
    if status.outbox.oldest_age is not None:
        echo()
        _echo_outbox(status.outbox)
    if status.queues:
        echo()
        headings = ["Queue", "Ready", "Running", "Scheduled", "Blocked", "Oldest wait", "Status"]
        echo_table(map(_build_queue_row, status.queues), headings)
    if fair_share_keys:
        echo()
        key_rows = [(key.oldest_job, key.queue, key.ready) for key in fair_share_keys]
        echo_table(key_rows, ["Fair-share key, by its oldest job", "Queue", "Ready"])
    if status.lost_workers:
        echo()
        lost_rows = [
            (
                f"{w.hostname}:{w.pid}",
                format_relative_time(w.lost_at, time.time()),
                w.job_count,
                w.reason,
            )
            for w in status.lost_workers
        ]
        echo_table(lost_rows, ["Lost worker", "When", "Jobs", "Reason"])
    echo()
    if status.workers:
        headings = ["Worker", "Status", "Queues", "Busy", "Last seen", "Running now"]
        echo_table(map(_build_worker_row, status.workers), headings)
    else:
        echo("No worker is running.")


def _build_queue_row(queue: QueueStatus) -> Sequence[str | int]:
    wait = _format_optional_duration(queue.oldest_wait)
    state = "paused" if queue.paused else "served" if queue.workers else "no worker"
    return queue.name, queue.ready, queue.running, queue.scheduled, queue.blocked, wait, state


def _build_worker_row(worker: WorkerStatus) -> Sequence[str]:
    return (
        f"{worker.hostname}:{worker.pid}",
        "alive" if worker.alive else "silent",
        ", ".join(worker.queues),
        f"{len(worker.jobs)} of {worker.threads}",
        format_relative_time(worker.heartbeat_at, time.time()),
        ", ".join(dict.fromkeys(get_short_name(job.job_class) for job in worker.jobs)),
    )


def echo_statistics(classes: Sequence[ClassStatistics]) -> None:
    if not classes:
        echo("No job ended in this period, and none waits to retry.")
        return
    rows: Iterable[Sequence[str | int]] = (
        (
            row.job_class,
            *(row.finished, row.failed, row.retrying),
            *map(_format_optional_duration, (row.wait_p50, row.wait_p95, row.run_p50, row.run_p95)),
        )
        for row in sorted(classes, key=lambda row: -(row.run_p95 or 0))
    )
    counts, times = (
        ["Finished", "Failed", "Retrying"],
        ["Wait p50", "Wait p95", "Run p50", "Run p95"],
    )
    echo_table(rows, ["Class", *counts, *times])


def echo_jobs(jobs: Sequence[JobView], failures: Sequence[BrokerFailure], now: float) -> None:
    rows = [
        (
            job.record.job_id,
            job.record.state,
            job.record.queue_name,
            format_relative_time(job.state_timestamp, now),
            _format_optional_duration(job.get_run_time(now)),
            job.format_call(60),
            _format_error_line(*error) if (error := job.last_error) else "",
        )
        for job in jobs
    ]
    rows += (
        (
            *(failure.job_id, "failed", "-", "-", "-"),
            f"{get_short_name(failure.job_class)}({failure.arguments[:60]})",
            _format_error_line(failure.error_class, failure.message),
        )
        for failure in failures
    )
    if rows:
        echo_table(rows, ["ID", "State", "Queue", "When", "Took", "Job", "Last error"])
    else:
        echo("No jobs match.")


def _format_error_line(error_class: str, message: str) -> str:
    return format_error(error_class, message.partition("\n")[0][:80])


def _format_optional_duration(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(seconds)


def echo_job(
    job: JobView,
    warnings: Sequence[str],
    parent_id: str | None,
    timeline: Timeline | None,
    now: float,
    zone: tzinfo,
) -> None:
    def format_time(timestamp: datetime | float | None) -> str | None:
        return (
            None
            if timestamp is None
            else f"{format_timestamp(timestamp, zone)} ({format_relative_time(timestamp, now)})"
        )

    _echo_warnings(warnings)
    record, run_time = job.record, job.get_run_time(now)
    fields = {
        "ID": record.job_id,
        "Class": record.job_class,
        "State": f"{record.state}, and told to stop" if record.cancel_requested else record.state,
        "Waiting": timeline and timeline.waiting_for,
        "Blocked": job.blocked_because,
        "Queue": record.queue_name,
        "Priority": str(record.priority),
        "Runs": str(job.run_count),
        "Progress": record.progress and format_progress(record.progress),
        "Enqueued": format_time(record.enqueued_at),
        "Due": format_time(record.scheduled_at),
        "Started": format_time(record.started_at),
        "Ended": format_time(record.finished_at),
        "Waited": None if job.wait_time is None else format_duration(job.wait_time),
        "Took": None if run_time is None else format_duration(run_time),
        "Parent": parent_id,
        "Batch": record.batch_id,
        "Duplicate of": record.duplicate_of,
        "Metadata": job.metadata and format_stored_value(job.metadata),
        "Contexts": job.contexts and format_stored_value(job.contexts),
        "Steps": job.steps and format_stored_value(job.steps),
        "Result": record.stored_result and format_stored_value(job.result),
    }
    echo_table((name, value) for name, value in fields.items() if value)
    if job.arguments:
        echo_heading("Arguments")
        for name, value in job.arguments.items():
            echo(f"    {name} = {format_stored_value(value)}")
    if timeline and timeline.entries:
        _echo_timeline(timeline, zone)
    for error in job.errors:
        echo_heading(f"Attempt {error.execution}: {error.error_class}, at {format_time(error.at)}")
        echo_block(error.traceback or error.message)


def _echo_timeline(timeline: Timeline, zone: tzinfo) -> None:
    def describe_children(entry: TimelineEntry) -> str:
        if entry.child_id or not entry.batch_id:
            return entry.child_id or ""
        return f"{entry.child_count:,} jobs: list --batch {entry.batch_id}"

    echo_heading("History")
    rows = [
        (
            entry.position,
            format_timestamp(entry.started_at, zone),
            entry.kind,
            entry.name,
            entry.state,
            _format_optional_duration(entry.duration),
            "  ".join(filter(None, (describe_children(entry), entry.summary))),
        )
        for entry in timeline.entries
    ]
    echo_table(rows, ["#", "Started", "Kind", "Name", "State", "Took", "Result"])
    for name, payload in timeline.buffered_events:
        echo(f"The event {name} has not been consumed: {format_stored_value(payload)[:300]}")
