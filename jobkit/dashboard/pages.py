"""Overview, queue, worker, schedule and batch pages."""

from flask import request
from werkzeug import Response

from jobkit.admin import queries
from jobkit.admin.fair_share import list_largest_keys
from jobkit.admin.job_view import JobView
from jobkit.admin.queries import JobFilter
from jobkit.admin.schedules import decode_payload, is_overdue, list_schedules
from jobkit.admin.status import read_lost_workers, read_status, read_workers
from jobkit.core.app_state import get_app_state
from jobkit.dashboard.chart import PERIODS, build_throughput_chart, get_period_name
from jobkit.dashboard.rendering import render

_OVERVIEW_QUEUE_COUNT = 8
_OVERVIEW_FAILURE_COUNT = 4
_PAGE_SIZE = 100
_BATCH_PAGE_SIZE = 25


def show_overview() -> Response:
    app_state = get_app_state()
    status = read_status(app_state)
    period = get_period_name()
    failed = JobFilter(states=("failed",))
    latest_failures = queries.read_page(app_state, failed, _OVERVIEW_FAILURE_COUNT)
    sorted_queues = sorted(status.queues, key=lambda q: (not q.is_unserved, not q.paused, -q.ready))
    return render(
        "overview.html",
        status=status,
        queues=sorted_queues[:_OVERVIEW_QUEUE_COUNT],
        period=period,
        chart=build_throughput_chart(app_state, PERIODS[period]),
        keeps_finished=app_state.settings.keep_finished_for != 0,
        retrying_groups=queries.list_failure_groups(
            app_state, _OVERVIEW_FAILURE_COUNT, retrying=True
        ),
        failures=[JobView(record, app_state.masker) for record in latest_failures.records],
    )


def show_queues() -> Response:
    status = read_status(get_app_state())
    rows, next_start = _paginate(status.queues)
    keys = list_largest_keys(get_app_state())
    return render("queues.html", status=status, queues=rows, keys=keys, next_start=next_start)


def show_workers() -> Response:
    rows, next_start = _paginate(read_workers(get_app_state()))
    lost_workers = read_lost_workers(get_app_state())
    return render("workers.html", workers=rows, lost_workers=lost_workers, next_start=next_start)


def show_schedules() -> Response:
    rows, next_start = _paginate(list_schedules(get_app_state()))
    described = [(schedule, decode_payload(schedule)) for schedule in rows]
    return render(
        "schedules.html", schedules=described, is_overdue=is_overdue, next_start=next_start
    )


def show_batches() -> Response:
    before = request.args.get("before", "")
    records = queries.list_batches(get_app_state(), _BATCH_PAGE_SIZE + 1, before)
    return render(
        "batches.html",
        batches=records[:_BATCH_PAGE_SIZE],
        has_more=len(records) > _BATCH_PAGE_SIZE,
    )


def _paginate[T](rows: list[T]) -> tuple[list[T], int | None]:
    """Return the requested page of `rows`, and the start index of the next page."""
    start = max(request.args.get("start", 0, type=int), 0)
    stop = start + _PAGE_SIZE
    return rows[start:stop], stop if stop < len(rows) else None
