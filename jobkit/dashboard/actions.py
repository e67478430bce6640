"""The dashboard's POST views."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
from flask import redirect, request, url_for
from werkzeug import Response

from jobkit.admin import operations, queries, schedules
from jobkit.admin.job_view import JobView
from jobkit.admin.operations import OPERATIONS, Snapshot, apply_job_operation
from jobkit.core.app_state import AppState, get_app_state
from jobkit.dashboard.filters import build_job_filter, get_filter_parameters
from jobkit.dashboard.job_pages import get_operation_state
from jobkit.dashboard.redirects import redirect_back, redirect_with_notice
from jobkit.dashboard.rendering import DashboardError
from jobkit.errors import DeserializationError, UnknownJobClass

#: Seconds that one request may spend on a bulk change. gunicorn kills a worker after 30.
TIME_LIMIT = 20


def apply_to_selected_jobs(verb: str) -> Response:
    with enter_isolated_context() as app_state:
        changed_count = sum(
            apply_job_operation(app_state, verb, job_id).done
            for job_id in dict.fromkeys(request.values.getlist("id"))
            if verb == "cancel" or _is_as_displayed(app_state, job_id)
        )
    return _redirect_with_result(verb, changed_count)


def apply_to_matching_jobs(verb: str) -> Response:
    state, filters = get_operation_state(verb), get_filter_parameters()
    job_filter = build_job_filter((state,), filters)
    confirmation_url = url_for(".confirm_operation", verb=verb, state=state, **filters)  # type: ignore[arg-type]
    try:
        snapshot = msgspec.json.decode(request.form.get("snapshot", ""), type=Snapshot)
    except msgspec.DecodeError:
        return redirect(confirmation_url, 303)
    changed_count, deadline = 0, time.monotonic() + TIME_LIMIT
    for chunk_count in operations.apply_bulk_operation(get_app_state(), verb, job_filter, snapshot):
        changed_count += chunk_count
        if time.monotonic() > deadline:
            return redirect_with_notice(confirmation_url, "partly", changed_count)
    return _redirect_with_result(verb, changed_count)


def pause_queue() -> Response:
    return _apply_queue_operation(operations.pause_queue, "paused")


def resume_queue() -> Response:
    return _apply_queue_operation(operations.resume_queue, "resumed")


def run_schedule() -> Response:
    last_tick = request.form.get("last_tick", type=float)
    with enter_isolated_context() as app_state:
        if (schedule := schedules.find_schedule(app_state, request.args.get("key", ""))) is None:
            raise DashboardError(404, "No such schedule", "It may have been removed just now.")
        try:
            job = schedules.run_schedule(app_state, schedule, last_tick)
        except (UnknownJobClass, DeserializationError, TypeError) as error:
            raise DashboardError(409, "The job was not enqueued", str(error)) from None
    if job is None:
        return redirect_back("already_run")
    if not job.successfully_enqueued:
        raise DashboardError(409, "The job was not enqueued", "One of its callbacks aborted that.")
    # Its adapter may keep no record of it.
    if queries.find_job(app_state, job.job_id) is None:
        return redirect_back("enqueued")
    return redirect_with_notice(url_for(".job", job_id=job.job_id), "enqueued")


def _is_as_displayed(app_state: AppState, job_id: str) -> bool:
    """Detect a second click that arrives after the job has run and is back in the same state."""
    displayed, record = request.form.get(f"version-{job_id}"), queries.find_job(app_state, job_id)
    return record is not None and displayed in (None, JobView(record, app_state.masker).version)


def _redirect_with_result(verb: str, changed_count: int) -> Response:
    notice = OPERATIONS[verb].past_participle if changed_count else "unchanged"
    return redirect_back(notice, changed_count)


def _apply_queue_operation(operation: Callable[[AppState, str], None], notice: str) -> Response:
    try:
        operation(get_app_state(), request.args.get("queue", ""))
    except ValueError as error:
        raise DashboardError(400, "No such queue", str(error)) from None
    return redirect_back(notice)


@contextmanager
def enter_isolated_context() -> Iterator[AppState]:
    """Use a new session, so that an operation does not join the request's transaction."""
    app_state = get_app_state()
    with app_state.create_job_context():
        yield app_state
