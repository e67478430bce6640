"""`register_context`, and the built-in contexts."""

from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal

import pytest
from sqlalchemy import event

from jobkit import (
    Job,
    SerializationError,
    debounce,
    register_context,
    rescue_from,
    retry_on,
    unique,
)
from jobkit.core import contexts
from jobkit.core.contexts import get_key_scope
from tests.sample import Account, db, kit
from tests.support.manual_worker import ManualWorker

tenant = ContextVar("tenant", default=None)
observed = []


class ObserveJob(Job):
    def perform(self, label, *records):
        observed.append((label, tenant.get()))


class AsyncObserveJob(Job):
    async def perform(self):
        observed.append(("async", tenant.get()))


@retry_on(ConnectionError, wait=0, jitter=0)
class ParentJob(Job):
    def perform(self):
        if self.executions == 1:
            raise ConnectionError
        ObserveJob.perform_later("child")
        raise LookupError

    @rescue_from(LookupError)
    def enqueue_from_handler(self, error):
        ObserveJob.perform_later("handler")


@unique(key=lambda label: label)
class UniqueObserveJob(ObserveJob):
    pass


@debounce(60, key=lambda label: label)
class DebouncedObserveJob(ObserveJob):
    pass


@pytest.fixture(autouse=True)
def _register_tenant(monkeypatch):
    monkeypatch.setattr(contexts, "_contexts", dict(contexts._contexts))
    register_context("tenant", tenant.get, tenant.set)
    observed.clear()


@pytest.fixture
def worker(environment):
    return ManualWorker(environment)


def test_each_job_runs_in_the_context_of_its_enqueue(worker):
    with tenant.set(Decimal(7)):
        ObserveJob.perform_later("inside")
        AsyncObserveJob.perform_later()
    ObserveJob.perform_later("outside")

    worker.perform_due()

    assert observed == [("inside", Decimal(7)), ("async", Decimal(7)), ("outside", None)]


def test_retries_children_and_error_handlers_inherit_it(worker):
    with tenant.set("acme"):
        ParentJob.perform_later()
    worker.perform_due()
    assert observed == [("child", "acme"), ("handler", "acme")]


def test_records_are_loaded_inside_it(worker):
    db.session.add(account := Account(id=1))
    with tenant.set("acme"):
        ObserveJob.perform_later("run", account)
    db.session.commit()

    @event.listens_for(Account, "load", once=True)
    def on_load(record, context):
        observed.append(("load", tenant.get()))

    worker.perform_due()

    assert observed == [("load", "acme"), ("run", "acme")]


def test_schedule_keeps_the_context_of_its_creation(worker):
    with tenant.set("acme"):
        kit.schedule("report", ObserveJob("tick"), "every hour")
    worker.advance_clock(3600)
    assert observed == [("tick", "acme")]


def test_job_does_not_run_on_a_worker_that_lacks_its_context(worker):
    with tenant.set("acme"):
        job = ObserveJob.perform_later("run")
    del contexts._contexts["tenant"]

    worker.perform_due()

    assert (observed, kit.find(job.job_id).state) == ([], "scheduled")
    assert "register_context()" in kit.find(job.job_id).errors[0].message


def test_failure_on_entry_fails_the_job_and_on_exit_does_not(worker, caplog):
    @contextmanager
    def restore_tenant(name):
        assert name != "unknown"
        yield
        raise OSError("exit failed")

    register_context("tenant", tenant.get, restore_tenant)
    jobs = []
    for name in ("unknown", "acme"):
        with tenant.set(name):
            jobs.append(ObserveJob.perform_later(name))

    worker.perform_due()

    assert [kit.find(job.job_id).state for job in jobs] == ["failed", "finished"]
    assert "exit failed" in caplog.text


def test_key_scope_has_the_apps_metadata_and_the_contexts_that_affect_keys(environment):
    register_context("request_id", lambda: "r1", tenant.set, affects_keys=False)
    job = ObserveJob("run")
    job.metadata["trace_context"] = {}
    assert get_key_scope(job.enqueue()) is None

    job.metadata["region"] = "eu"
    with tenant.set("acme"):
        scope = get_key_scope(job.enqueue())
    assert scope == {"metadata": {"region": "eu"}, "contexts": {"tenant": "acme"}}


@pytest.mark.parametrize("job_class", [UniqueObserveJob, DebouncedObserveJob])
def test_explicit_key_merges_only_jobs_with_equal_contexts(worker, job_class):
    for name in ("acme", "apex", "acme"):
        with tenant.set(name):
            job_class.perform_later("document 1")

    worker.advance_clock(61)
    worker.perform_due()

    assert sorted(observed) == [("document 1", "acme"), ("document 1", "apex")]


def test_unserializable_value_is_rejected_with_the_contexts_name(environment):
    with tenant.set(object()), pytest.raises(SerializationError, match="the context 'tenant'"):
        ObserveJob.perform_later("run")


@pytest.mark.parametrize(
    ("name", "capture", "error"), [("jobkit.babel", str, ValueError), ("a", "acme", TypeError)]
)
def test_invalid_registration_is_rejected(name, capture, error):
    with pytest.raises(error, match=name):
        register_context(name, capture, tenant.set)
