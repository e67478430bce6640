"""Job list, search, failure, confirmation and detail pages."""

from collections import Counter
from dataclasses import replace

from flask import redirect, request, url_for
from werkzeug import Response

from jobkit.admin import queries
from jobkit.admin.diagnosis import list_job_warnings
from jobkit.admin.job_view import JobView
from jobkit.admin.operations import OPERATIONS, take_snapshot
from jobkit.admin.queries import STATES, JobFilter, JobRecord, State
from jobkit.admin.search import build_general_search
from jobkit.admin.timeline import read_timeline
from jobkit.admin.workflows import find_parent_id, has_started_compensation
from jobkit.core.app_state import get_app_state
from jobkit.dashboard.filters import build_job_filter, get_filter_parameters, get_state_parameter
from jobkit.dashboard.rendering import DashboardError, render
from jobkit.payload import to_json

PAGE_SIZE = 50
VERBS = ("retry", "reschedule", "discard", "cancel")
_MAX_FAILURE_GROUPS = 100
_MAX_HOLDERS = 5
_TIMELINE_SIZE = 200
_DEFAULT_STATE_ORDER: tuple[State, ...] = (
    *("running", "ready", "blocked", "scheduled", "suspended"),
    *("failed", "finished", "cancelled", "discarded"),
)
# A link that names no state opens the first of these that has a match.
_STATE_ORDERS: dict[str, tuple[State, ...]] = {
    "failed": ("failed", "cancelled", "discarded"),
    "waiting": ("scheduled", "blocked", "ready"),
}


def show_jobs() -> Response:
    app_state, filters = get_app_state(), get_filter_parameters()
    if filters:
        counts = queries.count_matches(app_state, build_job_filter(STATES, filters))
        queue_names = []
    else:
        statistics = queries.collect_statistics(app_state)
        counts = {state: statistics.get_capped_count(state) for state in STATES}
        queue_names = sorted(statistics.queues)[:100]
    if "state" in request.args:
        state = get_state_parameter()
    else:
        order = _STATE_ORDERS.get(request.args.get("prefer", ""), ()) + _DEFAULT_STATE_ORDER
        state = next((state for state in order if counts[state][0]), "finished")
    job_filter, cursor = build_job_filter((state,), filters), request.args.get("after")
    page = queries.read_page(app_state, job_filter, PAGE_SIZE, cursor)
    return render(
        "jobs.html",
        state=state,
        counts=counts,
        queue_names=queue_names,
        filters=filters,
        page=page,
        max_scan_rows=queries.MAX_SCAN_ROWS,
        jobs=_build_views(page.records),
        verbs=_list_verbs(state),
    )


def show_job(job_id: str) -> Response:
    app_state = get_app_state()
    record = get_job_record(job_id)
    job = JobView(record, app_state.masker)
    verbs = [] if record.cancel_requested else _list_verbs(record.state)
    if "retry" in verbs and has_started_compensation(app_state, record.job_id):
        verbs.remove("retry")
    return render(
        "job.html",
        job=job,
        timeline=read_timeline(
            app_state, job, _TIMELINE_SIZE, request.args.get("before", type=int)
        ),
        parent_id=find_parent_id(app_state, record.batch_id),
        verbs=verbs,
        warnings=list_job_warnings(app_state, record),
        holders=record.blocked_on
        and queries.find_hold_owners(app_state, record.blocked_on, _MAX_HOLDERS),
    )


def search_jobs() -> Response:
    """Try the text as a job id, then as a batch id, and then as a record, scalar or message."""
    app_state, text = get_app_state(), request.args.get("q", "").strip()
    if record := queries.find_job(app_state, text):
        return redirect(url_for(".job", job_id=record.job_id))
    if parent_id := find_parent_id(app_state, queries.normalize_id(text)):
        return redirect(url_for(".job", job_id=parent_id))
    if batch := queries.find_batch(app_state, text):
        job_filter = JobFilter(batch_id=batch.batch_id)
    else:
        job_filter = JobFilter(searches=(build_general_search(app_state, text),))
    job_filter = replace(job_filter, before_id=request.args.get("before"))
    records = queries.list_jobs(app_state, job_filter).read_newest(PAGE_SIZE + 1) if text else []
    return render(
        "search.html",
        search_text=text,
        batch=batch,
        jobs=_build_views(records[:PAGE_SIZE]),
        state_counts=Counter(record.state for record in records[:PAGE_SIZE]),
        has_more=len(records) > PAGE_SIZE,
    )


def show_failures() -> Response:
    failed, retrying = (
        queries.list_failure_groups(get_app_state(), _MAX_FAILURE_GROUPS + 1, retrying=retrying)
        for retrying in (False, True)
    )
    return render(
        "failures.html",
        failed_groups=failed[:_MAX_FAILURE_GROUPS],
        retrying_groups=retrying[:_MAX_FAILURE_GROUPS],
        build_cursor_at=queries.build_cursor_at,
        has_more=max(len(failed), len(retrying)) > _MAX_FAILURE_GROUPS,
    )


def confirm_operation(verb: str) -> Response:
    state, filters = get_operation_state(verb), get_filter_parameters()
    snapshot = take_snapshot(get_app_state(), build_job_filter((state,), filters))
    return render(
        "confirm.html",
        verb=verb,
        state=state,
        filters=filters,
        total=snapshot.job_count,
        snapshot=to_json(snapshot),
    )


def get_operation_state(verb: str) -> State:
    if (state := get_state_parameter()) not in OPERATIONS[verb].states:
        reason = f"There is no way to {verb} a job that is {state}."
        raise DashboardError(400, "Nothing to do", reason)
    return state


def get_job_record(job_id: str) -> JobRecord:
    if record := queries.find_job(get_app_state(), job_id):
        return record
    reason = "Check the id. The job may also have been pruned, or its transaction rolled back."
    raise DashboardError(404, "No such job", reason)


def _list_verbs(state: State) -> list[str]:
    return [verb for verb in VERBS if state in OPERATIONS[verb].default_states]


def _build_views(records: list[JobRecord]) -> list[JobView]:
    return [JobView(record, get_app_state().masker) for record in records]
