"""In a request, the order of an enqueue and a write does not matter."""

from contextlib import suppress

import pytest
from flask import abort, stream_with_context
from sqlalchemy import event, exc, insert, select

from jobkit import Abort, Job, before_enqueue, signals
from tests.sample import Account, Item, db, kit
from tests.sample.jobs.basic import EventJob


@pytest.fixture
def call_view(environment):
    """Serves one request with the given function, and returns the response's status."""
    views, app = [], environment.app
    app.add_url_rule("/", "view", lambda: views.pop()() or "")

    def call(view):
        views.append(view)
        with app.app_context():
            response = app.test_client().get("/")
            response.get_data()
        return response.status_code

    return call


def count_stored_jobs():
    """Unlike `kit.query`, this sends nothing."""
    with db.engine.connect() as connection:
        return connection.exec_driver_sql("SELECT count(*) FROM jobkit_jobs").scalar()


def fail_insert():
    db.session.execute(insert(Item).values(number=None))


def fail_in_savepoint():
    with db.session.begin_nested():
        db.session.add(Item(number=None))


def test_job_is_stored_only_with_the_row_that_follows_it(call_view):
    def view():
        job = EventJob.perform_later()
        db.session.add(Account(name=job.job_id))
        db.session.flush()
        assert count_stored_jobs() == 0
        db.session.commit()
        assert count_stored_jobs() == 1

    assert call_view(view) == 200
    assert kit.query()[0].job_id == db.session.scalar(select(Account.name))


@pytest.mark.parametrize("end_action", ["rollback", "close", "remove"])
def test_job_is_dropped_with_an_unflushed_row_that_follows_it(call_view, end_action):
    def view():
        EventJob.perform_later()
        kit.batch([EventJob()])
        db.session.add(Account())
        getattr(db.session, end_action)()

    assert call_view(view) == 200
    assert count_stored_jobs() == 0


@pytest.mark.parametrize("write", [fail_insert, fail_in_savepoint])
def test_job_is_dropped_if_the_write_that_follows_it_fails_the_request(call_view, write):
    assert call_view(lambda: (EventJob.perform_later(), write())) == 500
    assert count_stored_jobs() == 0


def test_job_survives_a_savepoint_whose_error_the_view_handles(call_view):
    def view():
        db.session.scalars(select(Account)).all()
        EventJob.perform_later()
        with suppress(exc.IntegrityError):
            fail_in_savepoint()

    assert call_view(view) == 200
    assert count_stored_jobs() == 1


@pytest.mark.parametrize(
    ("end_view", "status"),
    [
        (lambda: None, 200),
        (lambda: db.session.rollback(), 200),
        (lambda: db.session.remove(), 200),
        (lambda: abort(404), 404),
        (lambda: 1 / 0, 500),
    ],
    ids=["return", "rollback", "remove", "abort", "raise"],
)
def test_job_without_a_write_is_sent_however_the_view_ends(call_view, end_view, status):
    def view():
        db.session.scalars(select(Account)).all()
        EventJob.perform_later()
        end_view()

    assert call_view(view) == status
    assert count_stored_jobs() == 1


def test_job_is_sent_if_flask_propagates_the_error(environment, call_view):
    environment.app.config["PROPAGATE_EXCEPTIONS"] = True
    with pytest.raises(ZeroDivisionError):
        call_view(lambda: (EventJob.perform_later(), 1 / 0))
    assert count_stored_jobs() == 1


def test_commit_without_a_write_sends_the_job(call_view):
    def view():
        EventJob.perform_later()
        db.session.commit()
        assert count_stored_jobs() == 1

    assert call_view(view) == 200


def test_job_commits_with_a_write_from_a_before_commit_listener(call_view):
    def view():
        event.listen(db.session(), "before_commit", lambda session: session.add(Item(number=None)))
        EventJob.perform_later()
        db.session.commit()

    assert call_view(view) == 500
    assert count_stored_jobs() == 0


@pytest.mark.parametrize("commits", [False, True])
def test_failed_send_fails_the_request(call_view, commits):
    EventJob.perform_later()
    with db.engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE jobkit_jobs")
    jobs, failed_ids = [], []

    def view():
        jobs.extend([EventJob.perform_later(), EventJob.perform_later()])
        if commits:
            db.session.commit()

    def record_failure(_app, payloads, **_):
        failed_ids.extend(payload.job_id for payload in payloads)

    with signals.enqueue_failed.connected_to(record_failure):
        assert call_view(view) == 500
    assert failed_ids == [job.job_id for job in jobs]
    assert not any(job.successfully_enqueued for job in jobs)


@pytest.mark.parametrize(
    "read_queue",
    [lambda job: kit.find(job.job_id), lambda job: job.successfully_enqueued],
    ids=["find", "successfully_enqueued"],
)
def test_reading_the_queue_sends_the_job_unless_a_write_has_followed(call_view, read_queue):
    def view():
        assert read_queue(EventJob.perform_later())
        assert count_stored_jobs() == 1
        job = EventJob.perform_later()
        db.session.add(Account())
        read_queue(job)
        db.session.rollback()

    assert call_view(view) == 200
    assert count_stored_jobs() == 1


def test_aborted_enqueue_is_not_reported_as_enqueued(call_view):
    class AbortedJob(Job):
        @before_enqueue
        def abort_enqueue(self):
            raise Abort

        def perform(self): ...

    def view():
        assert not AbortedJob.perform_later().successfully_enqueued

    assert call_view(view) == 200


def test_cancel_finds_a_job_that_waits_for_the_commit(call_view):
    def view():
        job = EventJob.perform_later()
        db.session.add(Account())
        assert kit.cancel(job.job_id) == "cancelled"
        db.session.commit()

    assert call_view(view) == 200
    assert [record.state for record in kit.query()] == ["cancelled"]


def test_enqueue_acts_at_the_call_if_immediate_or_outside_the_view(environment, call_view):
    def stream():
        EventJob.perform_later()
        yield str(count_stored_jobs())

    def view():
        EventJob.set(immediately=True).perform_later()
        with environment.app.app_context():
            EventJob.perform_later()
        assert count_stored_jobs() == 2
        return stream_with_context(stream())

    assert call_view(view) == 200
    assert count_stored_jobs() == 3


def test_inline_adapter_runs_the_job_at_the_call(environment, call_view):
    environment.configure(JOBKIT_QUEUE_ADAPTER="inline")

    def view():
        EventJob.perform_later("inline")
        assert environment.get_event_keys() == ["inline"]

    assert call_view(view) == 200


def test_invalid_setting_fails_only_the_pages_that_enqueue(environment, call_view, caplog):
    environment.configure(JOBKIT_DATABASE_URL="sqlite:///queue.sqlite3")
    assert [call_view(lambda: None) for _ in range(2)] == [200, 200]
    (record,) = caplog.records
    assert "JOBKIT_DATABASE_URI" in record.message
    assert call_view(EventJob.perform_later) == 500
