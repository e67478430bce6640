"""Chart data. Each series has its own scale, so that a large one does not flatten the others."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from flask import request

from jobkit.admin.queries import count_recent_jobs
from jobkit.admin.statistics import Timing, compute_percentiles
from jobkit.core.app_state import AppState


class Period(NamedTuple):
    width: int
    bucket_count: int
    per: str


PERIODS = {"hour": Period(60, 60, "minute"), "day": Period(1800, 48, "half hour")}
_MIN_HEIGHT = 3  # Percent, so that a small count stays visible.
_LABEL_COUNT = 6
_DURATION_BUCKET_COUNT = 30


class Bar(NamedTuple):
    time: str
    jobs: int | None  # None until they have been counted.
    height: float  # Percent.


class Series(NamedTuple):
    state: str
    total: int
    peak: int
    complete: bool
    bars: list[Bar]


class Chart(NamedTuple):
    per: str
    series: list[Series]
    labels: list[str]


class DurationBar(NamedTuple):
    time: str
    median: float | None
    p95: float | None


class DurationChart(NamedTuple):
    series: dict[str, list[DurationBar]]
    labels: list[str]


def get_period_name() -> str:
    return "day" if request.args.get("period") == "day" else "hour"


def build_duration_chart(
    app_state: AppState, timings: Sequence[Timing], since: float
) -> DurationChart:
    width = max(app_state.now() - since, 1) / _DURATION_BUCKET_COUNT
    buckets: list[list[Timing]] = [[] for _ in range(_DURATION_BUCKET_COUNT)]
    for timing in timings:
        buckets[min(int((timing.finished_at - since) / width), len(buckets) - 1)].append(timing)
    times = [_format_time(app_state, since + index * width) for index in range(len(buckets))]
    series = {
        name: [
            DurationBar(time, *compute_percentiles([getattr(timing, name) for timing in bucket]))
            for time, bucket in zip(times, buckets, strict=True)
        ]
        for name in ("run", "wait")
    }
    return DurationChart(series, times[:: len(times) // _LABEL_COUNT])


def _format_time(app_state: AppState, timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, app_state.settings.timezone):%H:%M}"


def build_throughput_chart(app_state: AppState, period: Period) -> Chart:
    buckets = count_recent_jobs(app_state, period.width, period.bucket_count)
    times = [_format_time(app_state, bucket.start) for bucket in buckets]
    series = [
        _build_series("finished", times, [bucket.finished for bucket in buckets]),
        _build_series("failed", times, [bucket.failed for bucket in buckets]),
    ]
    return Chart(period.per, series, times[:: period.bucket_count // _LABEL_COUNT])


def _build_series(state: str, times: Sequence[str], counts: Sequence[int | None]) -> Series:
    peak = max(count or 0 for count in counts)
    bars = [
        Bar(time, count, round(max(100 * count / peak, _MIN_HEIGHT), 1) if count else 0)
        for time, count in zip(times, counts, strict=True)
    ]
    return Series(state, sum(filter(None, counts)), peak, None not in counts, bars)
