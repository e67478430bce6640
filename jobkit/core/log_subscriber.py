"""One listener for each signal that has a log line."""

import logging
import textwrap
from collections import Counter
from collections.abc import MutableMapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from logging import ERROR, INFO, WARNING
from typing import TYPE_CHECKING, Any

from jobkit import signals
from jobkit.payload import FINISHED, ErrorReport, Outcome, Payload
from jobkit.utils.log_lines import find_sole_handler
from jobkit.utils.logging import logger
from jobkit.utils.text import escape_control_characters, sanitize_text

if TYPE_CHECKING:
    from email.message import EmailMessage

    from flask import Flask

    from jobkit.core.adapter import Adapter
    from jobkit.core.execution.steps import Step
    from jobkit.core.job import Job


class _JobLogger(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        msg, kwargs = super().process(msg, kwargs)
        return "[{job_class}] [{job_id}] ".format_map(kwargs["extra"]) + str(msg), kwargs


def create_job_logger(job: Job) -> logging.LoggerAdapter[logging.Logger]:
    return _JobLogger(logger.getChild("job"), _get_log_fields(job), merge_extra=True)


def _get_log_fields(job: Job) -> dict[str, Any]:
    return {"job_class": type(job).__name__, "job_id": job.job_id, "executions": job.executions}


def _log(level: int, event: str, job: Job | None, line: str, stack: str = "", **extra: Any) -> None:
    if not logger.isEnabledFor(level):
        return
    line = _escape_line(line)
    if stack:
        line += "\n" + textwrap.indent(
            "\n".join(map(escape_control_characters, stack.split("\n"))).rstrip(), "  "
        )
    elif level == INFO and (handler := find_sole_handler(logger)):
        handler.write_info(line)
        return
    if job:
        extra |= _get_log_fields(job)
        extra["queue"] = job.queue_name
    # Not `logger.log`, whose search for the caller's frame would cost more than all the rest.
    logger.handle(
        logger.makeRecord(
            "jobkit", level, __file__, 0, line, (), None, event, {"event": event, **extra}
        )
    )


def _escape_line(line: str) -> str:
    return line if line.isprintable() else escape_control_characters(line)


def _format_job(job: Job) -> str:
    return f"{type(job).__name__} (Job ID: {job.job_id})"


def _format_run(job: Job) -> str:
    state = job._execution
    state.log_label = state.log_label or f"{_format_job(job)} from {_format_source(job)}"
    return state.log_label


def _format_source(job: Job) -> str:
    assert job._execution.run
    return f"{job._execution.run.adapter.title}({job.queue_name})"


def _format_arguments(app: Flask, job: Job, payload: Payload) -> str:
    arguments = job.log_arguments and app.extensions["jobkit"].masker.format_arguments(
        payload.arguments
    )
    return f" with arguments: {arguments}" if arguments else ""


def _format_time(timestamp: float) -> str:
    return _format_milliseconds(int(timestamp * 1000))


@lru_cache(maxsize=16)
def _format_milliseconds(milliseconds: int) -> str:
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return moment.isoformat(timespec="milliseconds")


def _format_error(error: ErrorReport) -> str:
    return f"{error.error_class.rpartition('.')[2]} ({error.message})"


def _format_counts(payloads: Sequence[Payload]) -> str:
    counts = Counter(payload.job_class.rpartition(".")[2] for payload in payloads)
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


@signals.enqueued.connect_log
def _on_enqueued(app: Flask, job: Job, payload: Payload, adapter: Adapter) -> None:
    at = "" if payload.scheduled_at is None else f" at {_format_time(payload.scheduled_at)}"
    line = f"Enqueued {_format_job(job)} to {adapter.title}({payload.queue}){at}"
    _log(INFO, "enqueued", job, line + _format_arguments(app, job, payload))


@signals.enqueued_all.connect
def _on_enqueued_all(_: Flask, payloads: Sequence[Payload], adapter: Adapter) -> None:
    count, classes = len(payloads), _format_counts(payloads)
    line = f"Enqueued {count} job{'s' * (count != 1)} to {adapter.title} ({classes})"
    _log(INFO, "enqueued_all", None, line, count=count)


@signals.enqueue_aborted.connect
def _on_enqueue_aborted(_: Flask, job: Job, adapter: Adapter) -> None:
    line = (
        f"Failed enqueuing {type(job).__name__} to {adapter.title}({job.queue_name}), "
        "a before_enqueue callback halted the enqueuing execution."
    )
    _log(INFO, "enqueue_aborted", job, line)


@signals.enqueue_failed.connect
def _on_enqueue_failed(
    app: Flask, payloads: Sequence[Payload], adapter: Adapter, error: Exception
) -> None:
    if len(payloads) == 1:
        name = payloads[0].job_class.rpartition(".")[2]
        subject = f"enqueuing {name} to {adapter.title}({payloads[0].queue})"
    elif payloads:
        subject = f"enqueuing {len(payloads)} jobs to {adapter.title} ({_format_counts(payloads)})"
    else:
        subject = f"writing to {adapter.title}"
    masker = app.extensions["jobkit"].masker
    secrets = {text for payload in payloads for text in masker.find_secrets(payload.arguments)}
    message = sanitize_text(str(error), secrets=secrets)
    line = f"Failed {subject}: {type(error).__name__} ({message})"
    _log(ERROR, "enqueue_failed", None, line, job_ids=[payload.job_id for payload in payloads])


@signals.left_uncommitted.connect
def _on_left_uncommitted(_: Flask, error: Exception) -> None:
    _log(ERROR, "left_uncommitted", None, str(error))


@signals.perform_started.connect_log
def _on_perform_started(app: Flask, job: Job, payload: Payload) -> None:
    if job._execution.is_chunk_member:
        return
    line = f"Performing {_format_run(job)} enqueued at {_format_time(payload.enqueued_at)}"
    if job.log_arguments:
        line += _format_arguments(app, job, payload)
    _log(INFO, "perform_started", job, line)


@signals.performed.connect_log
def _on_performed(_: Flask, job: Job, payload: Payload, outcome: Outcome, seconds: float) -> None:
    if job._execution.is_chunk_member and outcome.kind in ("finished", "interrupted"):
        return
    subject = f"{_format_run(job)} in {seconds * 1000:.2f}ms"
    if outcome is FINISHED and (handler := find_sole_handler(logger)):
        handler.write_info(_escape_line(f"Performed {subject}"))
        return
    extra: dict[str, Any] = {"outcome": outcome.kind, "duration_ms": round(seconds * 1000, 2)}
    if outcome.kind == "failed" and (error := outcome.error):
        line = f"Error performing {subject}: {_format_error(error)}:"
        _log(ERROR, "performed", job, line, error.traceback, error_class=error.error_class, **extra)
    elif outcome.kind == "retry" and not outcome.executed:
        _log(INFO, "performed", job, f"Postponed {subject}", **extra)
    else:
        verb = (
            outcome.kind.title()
            if outcome.kind in ("interrupted", "cancelled", "suspended")
            else "Performed"
        )
        _log(INFO, "performed", job, f"{verb} {subject}", **extra)


def log_chunk(jobs: Sequence[Job], seconds: float) -> None:
    """Write one line for the jobs that a chunk has committed."""
    name, milliseconds = type(jobs[0]).__name__, round(seconds * 1000, 2)
    line = f"Performed a chunk of {len(jobs)} {name} from {_format_source(jobs[0])}"
    fields: dict[str, Any] = {"job_class": name, "job_ids": [job.job_id for job in jobs]}
    _log(
        INFO,
        "chunk_performed",
        None,
        f"{line} in {milliseconds:.2f}ms",
        duration_ms=milliseconds,
        **fields,
    )


@signals.perform_aborted.connect
def _on_perform_aborted(_: Flask | None, job: Job) -> None:
    if job._execution.has_entered_perform:
        _log(INFO, "perform_aborted", job, f"Aborted {_format_job(job)}: the job raised Abort")
        return
    line = (
        f"Error performing {_format_job(job)}: a before_perform callback halted the job execution"
    )
    _log(ERROR, "perform_aborted", job, line)


@signals.retry_scheduled.connect
def _on_retry_scheduled(_: Flask, job: Job, wait: float, error: ErrorReport | None) -> None:
    line = f"Retrying {_format_job(job)} after {job.executions} attempts in {int(wait)} seconds"
    line += f", due to a {_format_error(error)}." if error else "."
    _log(INFO, "retry_scheduled", job, line)


@signals.retry_stopped.connect
def _on_retry_stopped(_: Flask, job: Job, error: ErrorReport) -> None:
    line = f"Stopped retrying {_format_job(job)} due to a {_format_error(error)}"
    _log(ERROR, "retry_stopped", job, f"{line}, which reoccurred on {job.executions} attempts.")


@signals.discarded.connect
def _on_discarded(_: Flask, job: Job, error: ErrorReport) -> None:
    _log(ERROR, "discarded", job, f"Discarded {_format_job(job)} due to a {_format_error(error)}.")


@signals.class_missing.connect
def _on_class_missing(_: Flask, payload: Payload, outcome: Outcome) -> None:
    if outcome.error:
        level, verb = (ERROR, "failed") if outcome.kind == "failed" else (WARNING, "waits")
        line = f"Job {payload.job_id} {verb}. {outcome.error.message}"
        _log(level, "class_missing", None, line, job_id=payload.job_id)


@signals.crashed.connect
def _on_crashed(_: Flask, job_id: str, job_class: str, state: str) -> None:
    level, verb = (ERROR, "has failed") if state == "failed" else (WARNING, "will run again")
    line = f"The process that held {job_class} (Job ID: {job_id}) died. The job {verb}."
    _log(level, "crashed", None, line, job_id=job_id, job_class=job_class)


@signals.mail_delivered.connect
def _on_mail_delivered(
    _: Flask, message: EmailMessage, destination: str, refused: list[str]
) -> None:
    line = f"Delivered mail {message['Message-ID']} to {destination}"
    if refused:
        line += f", which refused {', '.join(refused)}"
    _log(WARNING if refused else INFO, "mail_delivered", None, line)


@signals.step_started.connect
def _on_step_started(_: Flask | None, job: Job, step: Step) -> None:
    action = f"resumed from cursor {str(step.cursor)[:200]!r}" if step.resumed else "started"
    _log(INFO, "step_started", job, f"Step {step.name!r} {action} for {_format_job(job)}")


@signals.step_skipped.connect
def _on_step_skipped(_: Flask | None, job: Job, name: str) -> None:
    _log(INFO, "step_skipped", job, f"Step {name!r} skipped for {_format_job(job)}")


@signals.step_completed.connect
def _on_step_completed(_: Flask | None, job: Job, step: Step, seconds: float) -> None:
    line = f"Step {step.name!r} completed for {_format_job(job)} in {seconds * 1000:.2f}ms"
    _log(INFO, "step_completed", job, line)
