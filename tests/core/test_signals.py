"""The fields of the signals that a successful single job does not emit."""

from contextlib import ExitStack

import pytest

from jobkit import (
    Abort,
    Job,
    UncommittedJobs,
    before_enqueue,
    before_perform,
    perform_all_later,
    retry_on,
    signals,
)
from jobkit.mailer import Mailer, email
from tests.sample import Account, db
from tests.sample.jobs.basic import EventJob
from tests.support.manual_worker import ManualWorker


@pytest.fixture
def capture_signals(environment):
    """Returns a list that fills with the signal's name and fields, each time one is sent."""
    with ExitStack() as stack:

        def capture_signals(*events):
            emitted = []
            for event in events:

                def listener(_, event_name=event.name, /, **fields):
                    emitted.append((event_name, fields))

                stack.enter_context(event.connected_to(listener, environment.app))
            return emitted

        yield capture_signals


def test_bulk_enqueue_sends_one_signal_for_all(environment, capture_signals):
    emitted = capture_signals(signals.enqueued, signals.enqueued_all)
    perform_all_later(jobs := [EventJob(1), EventJob(2)])
    [(name, fields)] = emitted
    assert (name, fields["adapter"]) == ("enqueued_all", environment.app_state.adapter)
    assert [payload.job_id for payload in fields["payloads"]] == [job.job_id for job in jobs]


def test_aborted_enqueue_emits_enqueue_aborted(environment, capture_signals):
    class HaltedJob(EventJob):
        @before_enqueue
        def halt(self):
            raise Abort

    emitted = capture_signals(signals.enqueued, signals.enqueue_aborted)
    job = HaltedJob.perform_later()
    assert emitted == [("enqueue_aborted", {"job": job, "adapter": environment.app_state.adapter})]


def test_aborted_run_emits_perform_aborted(environment, capture_signals):
    class HaltedJob(EventJob):
        @before_perform
        def halt(self):
            raise Abort

    emitted, job = capture_signals(signals.perform_aborted), HaltedJob.perform_later()
    ManualWorker(environment).perform_due()
    assert [fields["job"].job_id for _, fields in emitted] == [job.job_id]


def test_uncommitted_jobs_emit_left_uncommitted(environment, capture_signals):
    emitted = capture_signals(signals.left_uncommitted)
    with environment.app.app_context():
        db.session.add(Account())
        EventJob.perform_later()
    [(_, fields)] = emitted
    assert isinstance(fields["error"], UncommittedJobs)
    assert "EventJob" in str(fields["error"])


def test_unknown_class_emits_class_missing(environment, capture_signals):
    emitted = capture_signals(signals.class_missing)
    EventJob.perform_later()
    with environment.app_state.adapter.store.connect() as connection:
        connection.exec_driver_sql("UPDATE jobkit_jobs SET job_class = 'gone.GoneJob'")
    ManualWorker(environment).perform_due()
    [(_, fields)] = emitted
    assert (fields["payload"].job_class, fields["outcome"].kind) == ("gone.GoneJob", "retry")


def test_step_signals_across_a_retry(environment, capture_signals):
    @retry_on(ConnectionError, wait=0)
    class ImportJob(Job):
        def perform(self):
            self.step(lambda: None, name="first")

            @self.step
            def second():
                if self.executions == 1:
                    raise ConnectionError

    emitted = capture_signals(signals.step_started, signals.step_completed, signals.step_skipped)
    ImportJob.perform_later()
    ManualWorker(environment).perform_due()
    assert [(name, fields.get("name") or fields["step"].name) for name, fields in emitted] == [
        *(("step_started", "first"), ("step_completed", "first"), ("step_started", "second")),
        *(("step_skipped", "first"), ("step_started", "second"), ("step_completed", "second")),
    ]
    assert emitted[-1][1].keys() == {"job", "step", "seconds"}


def test_delivery_emits_mail_delivered(environment, capture_signals):
    class GreetingMailer(Mailer):
        @email
        def hello(self):
            return self.mail(to="ada@example.com", subject="Hello", text="Hello")

    environment.configure(MAIL_SUPPRESS_SEND=True, MAIL_DEFAULT_SENDER="shop@example.com")
    emitted = capture_signals(signals.mail_delivered)
    GreetingMailer.hello().deliver_now()
    [(_, fields)] = emitted
    assert (fields["message"]["To"], len(fields["refused"])) == ("ada@example.com", 0)
    assert str(environment.directory / "mail") in fields["destination"]
