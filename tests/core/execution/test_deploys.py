"""Jobs that were stored by one release of an app and run on another."""

from enum import Enum

import pytest

from jobkit import DeserializationError, Job, discard_on
from jobkit.core.definition import Definition
from jobkit.core.execution.binding import find_call_mismatch
from tests.sample import kit
from tests.support.manual_worker import ManualWorker


class Color(Enum):
    RED = 1
    BLUE = 2


@discard_on(DeserializationError, TypeError)
class DeployedJob(Job):
    keep_result = True

    def perform(self, color):
        return color.name


@pytest.fixture
def deploy(monkeypatch):
    """Return a function that replaces the `perform` of `DeployedJob`."""

    def deploy(perform):
        monkeypatch.setattr(DeployedJob, "perform", perform)
        monkeypatch.setattr(DeployedJob, "_definition", Definition(DeployedJob))

    return deploy


@pytest.mark.parametrize(
    ("perform", "expected"),
    [
        (lambda self, target, source: [source, target], ["a", "b"]),
        (lambda self, origin, destination: [origin, destination], ["a", "b"]),
        (lambda self, source, fee=0, target=None: [source, fee, target], ["a", 0, "b"]),
        (lambda self, source, *, target: [source, target], ["a", "b"]),
        (lambda self, source, *others: [source, others], ["a", ("b",)]),
        (lambda self, target, **options: [target, options], ["b", {"source": "a"}]),
    ],
)
def test_values_bind_by_name_and_renamed_parameters_by_position(
    environment, deploy, perform, expected
):
    deploy(lambda self, source, target: None)
    job = DeployedJob.perform_later("a", "b")
    deploy(perform)
    ManualWorker(environment).perform_due()
    assert kit.find(job.job_id).result == expected


def test_job_with_a_new_keyword_waits_for_a_newer_worker(environment, deploy):
    def new_perform(self, name, *, urgent=False):
        return urgent

    deploy(new_perform)
    job, worker = DeployedJob.perform_later("a", urgent=True), ManualWorker(environment)
    deploy(lambda self, name: None)
    worker.perform_due()
    record = kit.find(job.job_id)
    assert (record.state, record.executions) == ("scheduled", 0)
    payload = job._payload
    mismatch = find_call_mismatch(environment.app_state, payload.job_class, payload.arguments)
    assert "'urgent'" in mismatch
    assert record.errors[0].message == mismatch
    deploy(new_perform)
    assert not find_call_mismatch(environment.app_state, payload.job_class, payload.arguments)
    worker.advance_clock(3)
    assert kit.find(job.job_id).result is True


def test_job_with_an_unknown_enum_member_waits_an_hour_and_fails(environment, monkeypatch):
    job, worker = DeployedJob.perform_later(Color.BLUE), ManualWorker(environment)
    monkeypatch.setitem(globals(), "Color", Enum("Color", ["RED"]))
    worker.perform_due()
    worker.advance_clock(3500)
    assert kit.find(job.job_id).state == "scheduled"
    worker.advance_clock(101)
    record = kit.find(job.job_id)
    assert record.state == "failed"
    assert "has no member 2" in record.errors[-1].message
