"""The adapters that need no worker: jobs per second, from the first enqueue to the last start."""

from typing import Any

import pytest
from flask import Flask

from benchmarks import timeline
from benchmarks.app import base
from benchmarks.backends import jobkit
from benchmarks.probes import Metrics
from tests.support.waiting import wait_until

SLOTS = range(3000)


def measure_in_process(adapter: str) -> Metrics:
    base.app.config["JOBKIT_QUEUE_ADAPTER"] = adapter
    jobkit.install()
    _enqueue_jobs()
    wait_until(lambda: timeline.all_started(SLOTS), 60, interval=0.05)
    return _compute_rate()


def measure_test_adapter() -> Metrics:
    """The `test` adapter is driven through a fixture, so this probe hosts a one-test session."""
    base.app.testing = True
    if pytest.main([__file__, "-o", "python_functions=drain_queue", "-p", "no:cacheprovider"]):
        raise RuntimeError("The job_queue fixture did not drain its jobs.")
    return _compute_rate()


@pytest.fixture
def app() -> Flask:
    return base.app


def drain_queue(app: Flask, job_queue: Any) -> None:
    with app.app_context():
        _enqueue_jobs()
        job_queue.drain()
    assert timeline.all_started(SLOTS)


def _enqueue_jobs() -> None:
    jobkit.enqueue_each(range(len(SLOTS), len(SLOTS) + 1))  # Excludes set-up time.
    timeline.record_start(timeline.UNTIMED)
    jobkit.enqueue_each(SLOTS)


def _compute_rate() -> Metrics:
    elapsed = timeline.get_start_times(SLOTS)[-1] - timeline.get_start_time(timeline.UNTIMED)
    return {"drain": len(SLOTS) / elapsed}
