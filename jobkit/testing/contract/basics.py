"""Tests of job behaviour that is the same on every adapter."""

from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

from jobkit import perform_all_later
from jobkit.testing.contract import jobs
from jobkit.testing.contract.environment import ContractEnvironment


class BasicTests:
    def test_job_runs_once(self, env: ContractEnvironment) -> None:
        assert jobs.RecordEventJob.perform_later("once").successfully_enqueued
        env.wait_for_events()
        env.wait_for_earlier_jobs()
        assert env.get_events() == ["once"]

    def test_arguments_keep_value_and_type(self, env: ContractEnvironment) -> None:
        args = (2**63 + 1, Decimal("1.50"), (1, b"\xff"), {1: "é", "1": "\0"})
        kwargs = {"at": datetime(2030, 1, 2, 3, 4, 5, 6, UTC)}
        jobs.InspectionJob.perform_later(*args, **kwargs)
        env.wait_for_events()
        assert env.get_events("arguments") == [[repr(args), repr(kwargs)]]

    def test_id_queue_and_metadata_are_preserved(self, env: ContractEnvironment) -> None:
        job = jobs.InspectionJob.set(queue="never_used_before").build()
        job.metadata["tenant"] = 7
        job.enqueue()
        env.wait_for_events()
        assert env.get_events("identity") == [[job.job_id, "never_used_before", {"tenant": 7}]]

    def test_job_has_new_app_context_and_no_request(self, env: ContractEnvironment) -> None:
        with env.app.test_request_context():
            perform_all_later(jobs.InspectionJob() for _ in range(3))
        env.wait_for_events(count=3)
        assert env.get_events("context") == [[False, None]] * 3

    def test_bulk_enqueue_runs_each_job(self, env: ContractEnvironment) -> None:
        perform_all_later(jobs.RecordEventJob(number) for number in range(30))
        assert sorted(env.wait_for_events(count=30)) == list(range(30))

    def test_callbacks_run_in_order(self, env: ContractEnvironment) -> None:
        jobs.CallbacksJob.perform_later()
        expected = "before_enqueue before_perform around_perform perform after_perform"
        assert env.wait_for_events(count=5) == expected.split()

    def test_async_job_can_enqueue(self, env: ContractEnvironment) -> None:
        jobs.AsyncParentJob.perform_later()
        assert env.wait_for_events() == ["child"]

    def test_failed_job_is_not_rerun(self, env: ContractEnvironment) -> None:
        with suppress(jobs.ExpectedError):  # An inline adapter may raise the job's error.
            jobs.FailingJob.perform_later()
        assert env.wait_for_events("ended") == ["ExpectedError"]
        env.wait_for_earlier_jobs()
        assert len(env.get_events("attempt")) == 1

    def test_retries_keep_job_id_and_stop_at_limit(self, env: ContractEnvironment) -> None:
        job = jobs.RetriedJob()
        with suppress(jobs.ExpectedError):
            job.enqueue()
        env.wait_for_events("ended")
        assert env.get_events("attempt") == [[job.job_id, number, "0"] for number in (1, 2, 3)]

    def test_delayed_retry_preserves_big_integer(self, env: ContractEnvironment) -> None:
        with suppress(jobs.ExpectedError):
            jobs.DelayedRetryJob.perform_later(2**63 + 1)
        env.wait_for_events("ended")
        assert [number for *_, number in env.get_events("attempt")] == [str(2**63 + 1)] * 2

    def test_discarded_job_runs_handler(self, env: ContractEnvironment) -> None:
        jobs.DiscardedJob.perform_later()
        env.wait_for_events("ended")
        assert len(env.get_events("attempt")) == len(env.get_events("discarded")) == 1
