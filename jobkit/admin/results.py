"""Waits for the result of a job or a workflow."""

import time
from contextlib import suppress
from typing import Any

from jobkit.adapters.stored import get_store_adapter
from jobkit.adapters.test import TestAdapter
from jobkit.admin.queries import find_job
from jobkit.config.durations import Duration, to_seconds
from jobkit.core.app_state import AppState
from jobkit.core.job import Job
from jobkit.errors import (
    ConfigurationError,
    JobFailed,
    JobKitError,
    UncommittedJobs,
    UnknownJobClass,
)
from jobkit.store.queries.records import JobRecord
from jobkit.store.schema import ENDED

_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.001, 0.1


def wait_for_result(app_state: AppState, job: Job | str, timeout: Duration) -> Any:
    if isinstance(job, Job):
        app_state.get_job_adapter(type(job)).require("records", "kit.wait_for_result()")
        _check_keeps_result(app_state, type(job))
    adapter, job_id = get_store_adapter(app_state), job.job_id if isinstance(job, Job) else job
    started_at = app_state.now()
    deadline = started_at + to_seconds(timeout)
    while True:
        record = find_job(app_state, job_id)
        if record is None:
            _check_can_arrive(app_state, job_id)
        elif record.duplicate_of:
            job_id = record.duplicate_of
            continue
        elif _has_result(app_state, record):
            return record.result
        now = app_state.now()
        if isinstance(adapter, TestAdapter):  # No worker runs its jobs.
            is_waiting = adapter.advance(deadline)
        elif is_waiting := now < deadline:
            interval = min(max((now - started_at) / 10, _MIN_POLL_INTERVAL), _MAX_POLL_INTERVAL)
            time.sleep(min(interval, deadline - now))
        if not is_waiting:
            state = record.state if record else "not in the queue"
            raise TimeoutError(f"Job {job_id} is {state} after {to_seconds(timeout):g} seconds.")


def _has_result(app_state: AppState, record: JobRecord) -> bool:
    if record.stored_result is None:
        with suppress(UnknownJobClass):  # It may belong to another service.
            _check_keeps_result(app_state, app_state.registry.find_job(record.job_class))
    if record.state in ENDED and record.state != "finished":
        error_class = record.errors[-1].error_class if record.errors else None
        raise JobFailed(record.job_id, record.state, error_class)
    return record.state == "finished"


def _check_keeps_result(app_state: AppState, cls: type[Job]) -> None:
    if not cls.keep_result:
        raise ConfigurationError(f"{cls.__name__} keeps no result. Set keep_result = True on it.")
    if app_state.settings.keep_finished_for == 0:
        raise ConfigurationError(
            "JOBKIT_KEEP_FINISHED_FOR is 0, so no result is kept. Set it to a duration."
        )


def _check_can_arrive(app_state: AppState, job_id: str) -> None:
    if (transaction := app_state.session.get_transaction()) and transaction.get_pending_labels():
        raise UncommittedJobs(
            f"Job {job_id} cannot start until its transaction commits. "
            "Call commit() before wait_for_result()."
        )
    if not get_store_adapter(app_state).uses_outbox:
        raise JobKitError(
            f"There is no job {job_id!r}. It may have been pruned, or its transaction rolled back."
        )
