"""The `job_queue` fixture: its assertions, and running what is due."""

import traceback
from datetime import UTC, datetime, timedelta
from unittest.mock import ANY

import pytest

from jobkit import limits_concurrency, unique
from tests.support.notes_app import (
    EditJob,
    FailingJob,
    Note,
    ParentJob,
    RecordValueJob,
    create_note,
    db,
    kit,
    provide_app,
    recorded_values,
)

app = pytest.fixture(provide_app, name="app")


class TestAssertions:
    @pytest.mark.parametrize(
        ("matching", "other"),
        [
            ({"args": (1,)}, {"args": (2,)}),
            ({"args": [ANY]}, {"args": (ANY, ANY)}),
            ({"kwargs": {"loud": True}}, {"kwargs": {}}),
            ({"queue": "low"}, {"queue": "default"}),
            ({"priority": 5}, {"priority": 0}),
            ({"wait": timedelta(hours=1)}, {"wait": 3500}),
        ],
    )
    def test_each_criterion_distinguishes_jobs(self, job_queue, matching, other):
        job = RecordValueJob.set(wait=3600, queue="low", priority=5).perform_later(1, loud=True)

        [seen] = job_queue.assert_enqueued(RecordValueJob, **matching)
        assert (seen.job_id, seen.args, seen.kwargs) == (job.job_id, (1,), {"loud": True})
        job_queue.assert_not_enqueued(RecordValueJob, **other)
        job_queue.drain()
        job_queue.assert_performed(RecordValueJob, **matching)
        job_queue.assert_not_performed(RecordValueJob, **other)

    def test_at_is_the_time_that_a_job_is_due(self, job_queue):
        noon = datetime(2100, 1, 1, 12, tzinfo=UTC)
        RecordValueJob.set(wait_until=noon).perform_later()

        job_queue.assert_enqueued(at=noon)
        job_queue.assert_not_enqueued(at=noon + timedelta(seconds=2))

    def test_class_filter_accepts_class_list_or_predicate(self, job_queue):
        RecordValueJob.perform_later(1)
        ParentJob.perform_later()

        job_queue.assert_enqueued(times=2)
        job_queue.assert_enqueued([RecordValueJob, EditJob], times=1)
        job_queue.assert_enqueued(lambda job: job.args == (1,), times=1)

    def test_record_matches_even_after_it_is_deleted(self, job_queue):
        note, other = create_note(), create_note()
        RecordValueJob.perform_later(note)
        db.session.execute(db.delete(Note))
        db.session.commit()

        job_queue.assert_enqueued(args=(note,))
        job_queue.assert_not_enqueued(args=(other,))

    def test_failure_message_lists_actual_jobs(self, job_queue):
        RecordValueJob.perform_later("earlier")
        job_queue.perform_enqueued()
        EditJob.perform_later(create_note(), "hello")
        db.session.add(Note())
        ParentJob.perform_later()

        with pytest.raises(AssertionError) as failure:
            job_queue.assert_enqueued(RecordValueJob, args=(1,), times=2)

        assert str(failure.value).splitlines() == [
            "Expected 2 RecordValueJob with args=(1,) to be enqueued, but found 0.",
            "Enqueued:",
            "  EditJob(note=Note(1), text='hello'): queue 'edits', ready",
            "Already performed:",
            "  RecordValueJob(value='earlier'): queue 'default', finished",
            "Waiting for the test's session to commit:",
            "  tests.support.notes_app.ParentJob",
        ]
        db.session.rollback()

    def test_negative_and_performed_assertions_raise(self, job_queue):
        RecordValueJob.perform_later()
        with pytest.raises(AssertionError, match="Expected no job to be enqueued, but found 1"):
            job_queue.assert_not_enqueued()
        with pytest.raises(AssertionError, match=r"Nothing is performed.\nStill enqueued"):
            job_queue.assert_performed(RecordValueJob)
        job_queue.drain()
        with pytest.raises(AssertionError, match="Expected no RecordValueJob to be performed"):
            job_queue.assert_not_performed(RecordValueJob)

    def test_invalid_criteria_raise_in_negative_assertion(self, job_queue):
        with pytest.raises(TypeError, match="qeue= is not something to match"):
            job_queue.assert_not_enqueued(RecordValueJob, qeue="low")
        with pytest.raises(TypeError, match="a job's class"):
            job_queue.assert_not_enqueued("RecordValueJob")

    def test_cancelled_and_duplicate_jobs_are_not_enqueued(self, job_queue):
        @unique()
        class OnceJob(RecordValueJob): ...

        kit.cancel(RecordValueJob.perform_later().job_id)
        OnceJob.perform_later()
        OnceJob.perform_later()

        assert [job.job_class for job in job_queue.enqueued] == [OnceJob]


class TestPerformEnqueued:
    def test_runs_what_is_due_in_order_of_priority(self, job_queue):
        RecordValueJob.perform_later("second")
        RecordValueJob.set(priority=-1).perform_later("first")
        RecordValueJob.set(wait=3600).perform_later("delayed")
        ParentJob.perform_later()

        assert job_queue.perform_enqueued() == 3

        assert recorded_values == ["first", "second"]
        assert [job.args for job in job_queue.enqueued] == [("delayed",), ("child",)]

    @pytest.mark.parametrize(
        "filters", [{"only": RecordValueJob}, {"exclude": ParentJob}, {"queue": "a"}]
    )
    def test_filters(self, job_queue, filters):
        ParentJob.perform_later()
        RecordValueJob.set(queue="a").perform_later("chosen")

        assert job_queue.perform_enqueued(**filters) == 1
        assert recorded_values == ["chosen"]

    def test_runs_jobs_blocked_by_concurrency_limit(self, job_queue):
        @limits_concurrency(to=1)
        class SerialJob(RecordValueJob): ...

        for number in range(3):
            SerialJob.perform_later(number)
        assert [job.status for job in job_queue.enqueued] == ["ready", "blocked", "blocked"]

        job_queue.perform_enqueued()
        assert recorded_values == [0, 1, 2]

    def test_skips_paused_queue(self, job_queue):
        RecordValueJob.perform_later()
        kit.pause("default")
        assert job_queue.perform_enqueued() == job_queue.drain() == 0

    def test_unhandled_error_is_raised_with_the_jobs_traceback(self, job_queue):
        job = FailingJob.perform_later("other")

        with pytest.raises(OSError, match=r"Raised by run 1 of \S+FailingJob") as failure:
            job_queue.perform_enqueued()

        assert traceback.extract_tb(failure.tb)[-1].name == "perform"
        assert kit.find(job.job_id).state == "failed"

    def test_discarded_error_is_not_raised(self, job_queue):
        FailingJob.perform_later("gone")
        job_queue.perform_enqueued()
        [run] = job_queue.performed
        assert (run.status, type(run.error)) == ("discarded", KeyError)

    def test_raise_errors_false_suppresses_job_errors(self, job_queue):
        job_queue.raise_errors = False
        kit.batch(
            [FailingJob("other")],
            on_failure=RecordValueJob("failure"),
            on_success=RecordValueJob("no"),
        )
        job_queue.drain()
        assert recorded_values == ["failure"]
