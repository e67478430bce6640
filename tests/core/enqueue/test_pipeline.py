"""Defining a job, enqueuing it, and its attributes at run time."""

import sys
import weakref
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from flask import has_request_context
from sqlalchemy import update

from jobkit import (
    InlineAdapter,
    Job,
    UnknownJobClass,
    UnsupportedFeature,
    perform_all_later,
    retry_on,
)
from jobkit.store import schema
from tests.sample import kit, record_event
from tests.sample.jobs.basic import EchoJob, EventJob
from tests.sample.jobs.flow_control import LimitOneJob
from tests.support.manual_worker import ManualWorker, get_job_states


@pytest.fixture
def environment(make_environment):
    return make_environment(TESTING=True)


class PaymentJob(EventJob):
    queue_as = "payments"
    priority = 3


class RefundJob(PaymentJob): ...


class RoutedJob(EventJob):
    def choose_queue(self):
        return f"tenant-{self.args[0]}"

    def choose_priority(self):
        return self.args[0]


def test_perform_later_returns_the_stored_job(environment):
    job = EventJob.perform_later(key="a")
    assert (job.args, job.kwargs, job.executions) == ((), {"key": "a"}, 0)
    assert job.successfully_enqueued
    assert UUID(job.job_id).version == 7
    assert kit.find(job.job_id).job_class == "tests.sample.jobs.basic.EventJob"
    assert (kit.find(job.job_id).enqueued_at, job.scheduled_at) == (job.enqueued_at, None)


@pytest.mark.parametrize(
    ("sender", "queue", "priority"),
    [
        (EventJob, "default", 0),
        (RefundJob, "payments", 3),
        (RoutedJob, "tenant-7", 7),
        (RoutedJob.set(queue="low", priority=0), "low", 0),
        (RefundJob.set(queue=None, priority=None), "payments", 3),
    ],
)
@pytest.mark.parametrize("prefix", ["", "shop_"])
def test_queue_and_priority_come_from_set_or_the_class(
    environment, sender, queue, priority, prefix
):
    environment.configure(JOBKIT_QUEUE_PREFIX=prefix[:-1])
    job = sender.perform_later(7)
    for job_or_record in (job, kit.find(job.job_id)):
        assert (job_or_record.queue_name, job_or_record.priority) == (prefix + queue, priority)


def test_lower_priority_runs_first(environment):
    for priority in (2, -1, 0):
        EventJob.set(priority=priority).perform_later(priority)
    ManualWorker(environment).perform_due()
    assert environment.get_event_keys() == [-1, 0, 2]


def test_delayed_job_runs_when_it_is_due(environment):
    later = datetime.now(UTC) + timedelta(hours=3)
    EventJob.set(wait=-5).perform_later("past")
    EventJob.set(wait=3600).perform_later("seconds")
    EventJob.set(wait=timedelta(hours=2)).perform_later("timedelta")
    assert EventJob.set(wait=1, wait_until=later).perform_later("until").scheduled_at == later
    order = ["past", "seconds", "timedelta", "until"]
    for hour in range(4):
        ManualWorker(environment).advance_clock(3601 if hour else 0)
        assert environment.get_event_keys() == order[: hour + 1]


def test_enqueue_sends_built_job_and_repeating_it_assigns_new_id(environment):
    job = EventJob.set(wait=60, queue="low").build("a")
    first = job.job_id
    assert (job.successfully_enqueued, job.enqueued_at, kit.query()) == (False, None, [])
    assert job.enqueue().job_id == first
    assert job.enqueue().job_id != first
    assert [(record.state, record.queue_name) for record in kit.query()] == [
        ("scheduled", "low")
    ] * 2


def test_bulk_enqueue_consumes_generator_in_chunks(environment):
    live_jobs, live_counts = weakref.WeakSet(), []

    def generate_jobs():
        for number in range(3500):
            live_jobs.add(job := EventJob(number))
            live_counts.append(len(live_jobs))
            yield job

    perform_all_later(generate_jobs())
    assert kit.counts()["ready"] == 3500
    assert max(live_counts) < 1010


def test_each_class_can_have_its_own_adapter(make_environment):
    class NamedJob(EventJob):
        queue_adapter = "inline"

    class InstanceAdapterJob(EventJob):
        queue_adapter = InlineAdapter()

    environment = make_environment()
    perform_all_later(
        [NamedJob("named"), stored := EventJob("stored"), InstanceAdapterJob("given")]
    )
    assert (environment.get_event_keys(), get_job_states(stored)) == (["named", "given"], ["ready"])


def test_inline_rejects_a_future_time(make_environment):
    make_environment(JOBKIT_QUEUE_ADAPTER="inline")
    with pytest.raises(UnsupportedFeature, match=r"EventJob needs a time in the future.* inline"):
        EventJob.set(wait=60).perform_later()


def test_perform_now_needs_no_app_and_serializes_nothing():
    assert EchoJob.perform_now(value := object()) is value


@retry_on(KeyError, wait=0)
class IntrospectingJob(Job):
    keep_result = True

    def perform(self):
        record_event("ran", [self.job_id, self.executions, self.queue_name, has_request_context()])
        self.report_progress(self.executions, 2)
        if self.executions == 1:
            raise KeyError
        return self.metadata


@pytest.mark.parametrize("adapter", ["inline", "async", "solid", "test"])
def test_job_attributes_are_the_same_on_every_adapter(make_environment, adapter):
    environment = make_environment(JOBKIT_QUEUE_ADAPTER=adapter)
    with environment.app.test_request_context():
        job = IntrospectingJob.set(queue="low").perform_later()
    if adapter in ("solid", "test"):
        ManualWorker(environment).perform_due()
    environment.wait_for_event("ran", times=2)
    assert environment.get_event_keys() == [[job.job_id, run, "low", False] for run in (1, 2)]


def test_metadata_result_and_progress_are_stored(environment):
    job = IntrospectingJob()
    job.metadata["price"] = Decimal("1.50")
    job.enqueue()
    ManualWorker(environment).perform_due()
    record = kit.find(job.job_id)
    assert (record.result, record.progress) == ({"price": Decimal("1.50")}, (2, 2))


def test_no_result_is_kept_by_default(environment):
    class NoResultJob(EchoJob):
        keep_result = False

    job = NoResultJob.perform_later(1)
    ManualWorker(environment).perform_due()
    assert (get_job_states(job), kit.find(job.job_id).result) == (["finished"], None)


class TestStoredNames:
    @pytest.fixture
    def enqueue_with_class_name(self, environment):
        def enqueue_with_class_name(name):
            job = EventJob.perform_later(1)
            with environment.app_state.adapter.store.connect() as connection:
                connection.exec_driver_sql("UPDATE jobkit_jobs SET job_class = ?", (name,))
            return job

        return enqueue_with_class_name

    @pytest.fixture
    def library(self, tmp_path, monkeypatch):
        """A package that nothing has imported yet."""
        (tmp_path / "a_library").mkdir()
        (tmp_path / "a_library" / "work.py").write_text(
            "from tests.sample.jobs.basic import EventJob\n"
            "class LibraryJob(EventJob):\n"
            "    aliases = ['old.OldJob']\n"
        )
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr("jobkit.core.definition.job_classes", job_classes := {})
        monkeypatch.setattr("jobkit.core.registry.job_classes", job_classes)
        yield
        for name in ("a_library", "a_library.work"):
            sys.modules.pop(name, None)

    @pytest.mark.parametrize("name", ["a_library.work.LibraryJob", "old.OldJob"])
    def test_name_or_an_alias_is_imported_on_demand(
        self, environment, library, enqueue_with_class_name, name
    ):
        environment.configure(JOBKIT_IMPORTS=["a_library"])
        enqueue_with_class_name(name)
        ManualWorker(environment).perform_due()
        assert environment.get_event_keys() == [1]

    @pytest.mark.parametrize("name", ["a_library.work.LibraryJob", "tests.sample.Account"])
    def test_nothing_else_is_imported_or_run(self, environment, library, name):
        with pytest.raises(UnknownJobClass, match="JOBKIT_IMPORTS"):
            environment.app_state.registry.find_job(name)
        assert "a_library" not in sys.modules

    def test_unknown_class_waits_for_an_hour_and_then_fails(
        self, environment, enqueue_with_class_name, caplog
    ):
        job, manual_worker = enqueue_with_class_name("gone.GoneJob"), ManualWorker(environment)
        for seconds in (0, 3000, 500):
            manual_worker.advance_clock(seconds)
            assert get_job_states(job) == ["scheduled"]
        manual_worker.advance_clock(200)
        record = kit.find(job.job_id)
        assert (record.state, record.executions) == ("failed", 0)
        assert "There is no job class gone.GoneJob" in record.errors[-1].message
        assert [line.levelname for line in caplog.records] == ["WARNING", "ERROR"]

    def test_unknown_class_runs_once_it_is_defined(self, environment, enqueue_with_class_name):
        job = enqueue_with_class_name("next.ReleaseJob")
        ManualWorker(environment).perform_due()

        class ReleaseJob(EventJob):
            aliases = ("next.ReleaseJob",)

        ManualWorker(environment).advance_clock(60)
        assert get_job_states(job) == ["finished"]

    def test_removed_class_blocks_no_other_job_and_its_jobs_can_be_retried(self, manual_worker):
        def set_job_class(table, name):
            is_orphan = table.c.job_id.in_([job.job_id for job in orphans])
            with manual_worker.store.transaction() as connection:
                connection.execute(update(table).where(is_orphan).values(job_class=name))

        orphans = [LimitOneJob.set(wait=wait).perform_later("key") for wait in (None, None, 60)]
        assert get_job_states(*orphans) == ["ready", "blocked", "scheduled"]
        name = kit.find(orphans[0].job_id).job_class
        set_job_class(schema.jobs, "gone.LimitedJob")
        others = [EventJob.set(wait=60).perform_later(), LimitOneJob.perform_later("key")]

        manual_worker.advance_clock(61)
        assert (get_job_states(*orphans), get_job_states(*others)) == (
            ["scheduled"] * 3,
            ["finished"] * 2,
        )
        manual_worker.advance_clock(3700)
        assert get_job_states(*orphans) == ["failed"] * 3

        set_job_class(schema.history, name)
        assert all(kit.retry(job.job_id) for job in orphans)
        manual_worker.perform_due()
        assert get_job_states(*orphans) == ["finished"] * 3
