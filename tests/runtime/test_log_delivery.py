"""A forked worker's log lines and failures reach the app's handlers and Sentry."""

import json

import pytest

from tests.sample.jobs.basic import EventJob, FailingJob

SECRET = "hunter2-p@ssword"


@pytest.mark.parametrize("env", [{}, {"SENTRY_REPORTS_LOGS": "1"}], ids=["default", "log events"])
def test_failure_is_reported_once_with_its_traceback_and_no_secret(environment, env):
    job = FailingJob.perform_later(f"rejected {SECRET}", password=SECRET)
    EventJob.perform_later()
    assert environment.start_worker("--drain", app="tests.runtime.logging_app", **env).wait() == 0
    queued_log, app_log, events = (
        (environment.directory / name).read_text()
        for name in ("queued.log", "app.log", "sentry.jsonl")
    )
    assert queued_log.count("Performed EventJob") == 1
    for log in (queued_log, app_log):
        assert (log.count("Error performing FailingJob"), log.count("in perform")) == (1, 1)
    (event,) = map(json.loads, events.splitlines())
    (exception,) = event["exception"]["values"]
    assert (exception["type"], event["tags"]["job_id"]) == ("ValueError", job.job_id)
    assert exception["stacktrace"]["frames"][-1]["function"] == "perform"
    assert SECRET not in app_log + json.dumps(exception)
