"""Reports failed jobs to Sentry, in a worker of an app that has imported `sentry_sdk`."""

import sys
from functools import cache
from typing import TYPE_CHECKING, Any

from jobkit import signals
from jobkit.errors import WorkerCrashed
from jobkit.payload import Outcome, Payload
from jobkit.utils.text import MAX_MESSAGE_LENGTH

if TYPE_CHECKING:
    from flask import Flask

# The log lines about a failure, which Sentry's logging integration would report again.
_FAILURE_LOG_EVENTS = ("performed", "retry_stopped", "class_missing", "crashed")


def report_failures_to_sentry() -> None:
    if "sentry_sdk" in sys.modules:
        _connect_receivers()


@cache
def _connect_receivers() -> None:
    import sentry_sdk

    sentry_sdk.get_global_scope().add_event_processor(_drop_failure_log_lines)
    signals.performed.connect(_on_outcome)
    signals.class_missing.connect(_on_outcome)
    signals.crashed.connect(_on_crashed)


def _drop_failure_log_lines(event: Any, hint: dict[str, Any]) -> Any:
    record = hint.get("log_record")
    log_event = record and record.name == "jobkit" and getattr(record, "event", None)
    return None if log_event in _FAILURE_LOG_EVENTS else event


def _on_outcome(app: Flask, *, payload: Payload, outcome: Outcome, **_: object) -> None:
    if outcome.kind != "failed" or outcome.exception is None:
        return
    redact = app.extensions["jobkit"].masker.create_redactor(payload.arguments).redact

    def mask_event(event: Any, _: object) -> Any:
        for exception in event.get("exception", {}).get("values", ()):
            exception["value"] = redact(exception.get("value") or "", MAX_MESSAGE_LENGTH)
            for frame in (exception.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)  # They include the job's arguments.
        return event

    import sentry_sdk

    with sentry_sdk.new_scope() as scope:
        scope.add_event_processor(mask_event)
        tags = {"job_class": payload.job_class, "job_id": payload.job_id, "queue": payload.queue}
        scope.capture_exception(outcome.exception, tags=tags)


def _on_crashed(_: Flask, *, job_id: str, job_class: str, state: str) -> None:
    if state == "failed":
        import sentry_sdk

        error = WorkerCrashed(f"The process that ran {job_class} died.")
        sentry_sdk.capture_exception(error, tags={"job_class": job_class, "job_id": job_id})
