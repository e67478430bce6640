"""The `job_queue` fixture: waits, retries, schedules and interruptions."""

from datetime import timedelta

import pytest

from jobkit import rate_limit
from jobkit.testing import JobQueue
from tests.support.notes_app import (
    FailingJob,
    ParentJob,
    RecordValueJob,
    RepeatingJob,
    StepsJob,
    count_notes,
    kit,
    provide_app,
    recorded_values,
)

app = pytest.fixture(provide_app, name="app")


class TestTime:
    def test_retries_three_times_then_fails(self, job_queue):
        FailingJob.perform_later("slow")

        with pytest.raises(TimeoutError):
            job_queue.drain()

        assert [run.status for run in job_queue.performed] == ["retry", "retry", "retry", "failed"]
        job_queue.assert_not_enqueued()

    def test_runs_a_day_later(self, job_queue):
        RecordValueJob.set(wait=timedelta(days=1)).perform_later()

        assert job_queue.travel(timedelta(hours=23)) == 0
        assert job_queue.travel(timedelta(hours=1)) == 1

    def test_travel_runs_every_job_of_a_chain(self, job_queue):
        RepeatingJob.set(wait=3600).perform_later(3600)
        job_queue.max_chain = 2
        assert job_queue.travel(timedelta(hours=5)) == 5

    def test_travel_fires_schedules_in_order_with_other_jobs(self, job_queue, tmp_path):
        (tmp_path / "recurring.yml").write_text(
            "daily: {class: tests.support.notes_app.RecordValueJob, args: [tick], "
            "schedule: every day at 4am}"
        )
        midnight = (job_queue.now + timedelta(days=1)).replace(hour=0, minute=0)
        job_queue.travel(midnight)
        recorded_values.clear()
        RecordValueJob.set(wait=timedelta(hours=12)).perform_later("noon")

        job_queue.travel(timedelta(days=3))

        assert recorded_values == ["tick", "noon", "tick", "tick"]
        assert job_queue.performed[-1].scheduled_at.hour == 4

    def test_travel_respects_rate_limit(self, job_queue):
        @rate_limit(2, per=3600)
        class RateLimitedJob(RecordValueJob): ...

        for number in range(5):
            RateLimitedJob.perform_later(number)

        assert [job_queue.travel(1800), job_queue.travel(3600), job_queue.drain()] == [2, 2, 1]

    def test_clock_cannot_go_back(self, job_queue):
        with pytest.raises(ValueError, match="cannot go back"):
            job_queue.travel(-1)

    def test_drain_fires_no_schedule_then_or_afterwards(self, job_queue):
        job_queue.travel((job_queue.now + timedelta(days=1)).replace(hour=0))
        kit.schedule("daily", RecordValueJob("tick"), "every day at 4am")
        RecordValueJob.set(wait=timedelta(days=2)).perform_later("late")

        job_queue.drain()
        job_queue.travel(1)

        assert recorded_values == ["late"]

    @pytest.mark.parametrize(
        ("job", "run"),
        [
            (FailingJob("down"), JobQueue.drain),
            (RepeatingJob(60), JobQueue.drain),
            (RepeatingJob(0), lambda queue: queue.travel(1)),
        ],
    )
    def test_unbounded_job_chain_raises(self, job_queue, job, run):
        job.enqueue()
        with pytest.raises(AssertionError, match=f"never empties.*{type(job).__name__}"):
            run(job_queue)

    def test_independent_jobs_do_not_count_toward_max_chain(self, job_queue):
        job_queue.max_chain = 2
        for number in range(10):
            ParentJob.set(wait=number).perform_later()
        assert job_queue.drain() == 20


class TestInterrupt:
    @pytest.mark.parametrize(
        ("interrupt_point", "rows"),
        [({"during": "rows"}, 1), ({"during": "rows", "cursor": 3}, 3), ({"after": "rows"}, 4)],
    )
    def test_job_stops_at_interrupt_point_and_resumes(self, job_queue, interrupt_point, rows):
        StepsJob.perform_later()
        job_queue.interrupt(StepsJob, **interrupt_point)

        job_queue.perform_enqueued()
        assert (count_notes(), recorded_values) == (rows, [])

        job_queue.perform_enqueued()
        assert (count_notes(), recorded_values) == (4, ["report"])
        assert [run.status for run in job_queue.performed] == ["interrupted", "finished"]

    def test_unreached_interrupt_point_fails_the_test(self, app):
        def interrupt_unknown_step():
            with JobQueue(app) as job_queue:
                StepsJob.perform_later()
                job_queue.interrupt(StepsJob, during="rose")
                job_queue.drain()

        with pytest.raises(AssertionError, match="interrupt StepsJob during step 'rose'"):
            interrupt_unknown_step()

    @pytest.mark.parametrize("interrupt_point", [{}, {"after": "rows", "cursor": 1}])
    def test_ambiguous_interrupt_point_is_rejected(self, job_queue, interrupt_point):
        with pytest.raises(TypeError, match="during="):
            job_queue.interrupt(StepsJob, **interrupt_point)
