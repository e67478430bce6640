"""The list of a workflow's children, and the actions on a suspended workflow."""

from flask import request
from werkzeug import Response

from jobkit.admin import workflows
from jobkit.admin.job_view import JobView
from jobkit.admin.timeline import read_children
from jobkit.admin.workflow_actions import send_awaited_event, skip_current_sleep
from jobkit.core.app_state import get_app_state
from jobkit.dashboard.actions import enter_isolated_context
from jobkit.dashboard.job_pages import PAGE_SIZE, get_job_record
from jobkit.dashboard.redirects import redirect_back
from jobkit.dashboard.rendering import DashboardError, render
from jobkit.errors import SerializationError


def show_children(job_id: str) -> Response:
    app_state = get_app_state()
    parent = JobView(get_job_record(job_id), app_state.masker)
    position = request.args.get("position", type=int)
    entry = next(
        (e for e in workflows.read_history(app_state, job_id) if e.position == position), None
    )
    if entry is None or entry.batch_id is None:
        raise DashboardError(404, "No such children", "The workflow may have continued as new.")
    child_count = entry.child_count or 1
    start = min(max(request.args.get("start", 0, type=int), 0), child_count)
    stop = min(start + PAGE_SIZE, child_count)
    return render(
        "children.html",
        parent=parent.record,
        entry=entry,
        children=read_children(app_state, parent, entry.batch_id, start, stop),
        start=start,
        next_start=stop if stop < child_count else None,
    )


def send_event(job_id: str) -> Response:
    name, payload = request.form.get("name", ""), request.form.get("payload", "").strip()
    with enter_isolated_context() as app_state:
        job = JobView(get_job_record(job_id), app_state.masker)
        try:
            is_sent = _is_as_displayed(job) and send_awaited_event(app_state, job, name, payload)
        except (ValueError, TypeError, SerializationError) as error:
            raise DashboardError(400, "The event was not sent", str(error)) from None
    return redirect_back("event_sent" if is_sent else "not_waiting")


def skip_sleep(job_id: str) -> Response:
    with enter_isolated_context() as app_state:
        job = JobView(get_job_record(job_id), app_state.masker)
        is_skipped = _is_as_displayed(job) and skip_current_sleep(app_state, job)
    return redirect_back("sleep_skipped" if is_skipped else "not_waiting")


def _is_as_displayed(job: JobView) -> bool:
    return request.form.get(f"version-{job.record.job_id}") == job.version
