"""The list of job classes, and each class's page."""

from typing import Any

from flask import request
from werkzeug import Response

from jobkit.admin.statistics import SAMPLE_SIZE, find_window_start, read_classes
from jobkit.core.app_state import get_app_state
from jobkit.dashboard.chart import PERIODS, build_duration_chart, get_period_name
from jobkit.dashboard.rendering import render
from jobkit.utils.text import replace_unstorable_characters

#: Unless the whole period is requested, a page reads only this many of the newest ended jobs.
MAX_JOB_COUNT = 30_000
_SAMPLE_SIZE = 4000


def show_classes() -> Response:
    window = _read_window()
    classes = read_classes(get_app_state(), window["since"], None, window["sample_size"])
    summaries = sorted((summary for summary, _ in classes), key=lambda row: -(row.run_p95 or 0))
    return render("classes.html", classes=summaries, **window)


def show_class() -> Response:
    app_state, window = get_app_state(), _read_window()
    name = replace_unstorable_characters(request.args.get("name", ""))
    [(summary, timings)] = read_classes(app_state, window["since"], name, window["sample_size"])
    chart = build_duration_chart(app_state, timings, window["since"])
    return render("class.html", summary=summary, chart=chart, **window)


def _read_window() -> dict[str, Any]:
    app_state, period_name = get_app_state(), get_period_name()
    period, is_whole = PERIODS[period_name], "whole" in request.args
    start = app_state.now() - period.width * period.bucket_count
    since = start if is_whole else find_window_start(app_state, start, MAX_JOB_COUNT)
    return {
        "period": period_name,
        "since": since,
        "is_shortened": since > start,
        "sample_size": SAMPLE_SIZE if is_whole else _SAMPLE_SIZE,
    }
