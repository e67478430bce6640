"""Tests of the features that decide when and where a job runs, and of workflows."""

from datetime import UTC, datetime

from jobkit import perform_all_later
from jobkit.testing.contract import jobs
from jobkit.testing.contract.environment import ContractEnvironment, ExecutionMode


class SchedulingTests:
    execution_mode: ExecutionMode

    def test_expired_job_is_discarded(self, env: ContractEnvironment) -> None:
        jobs.RecordEventJob.set(expires_at=datetime.now(UTC)).perform_later("expired")
        jobs.RecordEventJob.set(expires_in=3600).perform_later("current")
        env.wait_for_events()
        env.wait_for_earlier_jobs()
        assert env.get_events() == ["current"]

    def test_timeout_of_one_job(self, env: ContractEnvironment) -> None:
        if self.execution_mode != "background":
            env.release_barrier("one job")
        job = jobs.DefaultTimeoutJob.set(timeout=0.3).build("one job")
        if env.check_feature("timeout", job.enqueue):
            env.wait_for_events("timed out" if self.execution_mode == "background" else "released")

    def test_debounce(self, env: ContractEnvironment) -> None:
        if env.check_feature("debounce", lambda: perform_all_later(map(jobs.DebouncedJob, "abc"))):
            env.wait_until(lambda: "c" in env.get_events())
            env.wait_for_earlier_jobs()
            assert env.get_events() == (["a", "b", "c"] if env.adapter.runs_inline else ["c"])

    def test_fair_share(self, env: ContractEnvironment) -> None:
        if self.execution_mode == "background":  # One free slot gives a total order.
            env.reset_prefetch()
            jobs.BarrierJob.perform_later("fair share")
            env.wait_for_events("waiting")
        try:
            if env.check_feature(
                "fair_share", lambda: perform_all_later(map(jobs.TenantJob, "aaaabb"))
            ):
                tenants = "".join(env.wait_for_events(count=6))
                assert tenants.endswith("bb" if env.adapter.runs_inline else "aa")
        finally:
            env.release_barrier("fair share")
            env.wait_until(lambda: env.get_events("released") == env.get_events("waiting"))

    def test_chunks(self, env: ContractEnvironment) -> None:
        chunked_jobs = map(jobs.ChunkedJob, range(7))
        if env.check_feature("chunks", lambda: perform_all_later(chunked_jobs)):
            env.wait_until(lambda: sum(map(len, env.get_events("chunk"))) >= 7)
            chunks = env.get_events("chunk")
            assert sorted(value for chunk in chunks for value in chunk) == list(range(7))
            assert max(map(len, chunks)) <= 3

    def test_isolation(self, env: ContractEnvironment) -> None:
        is_background = self.execution_mode == "background"
        if env.check_feature("isolation", jobs.IsolatedJob(ignore_timeout=is_background).enqueue):
            assert env.wait_for_events() == ["MainThread"]
            if is_background:
                env.wait_for_events("timed out")

    def test_workflows(self, env: ContractEnvironment) -> None:
        workflow = jobs.ApprovalWorkflow()
        if env.check_feature("workflows", workflow.enqueue):
            env.wait_for_events("waiting")
            assert env.kit.send_event(workflow.job_id, jobs.APPROVED, "approved")
            env.wait_for_state(workflow.job_id, "finished")
            assert env.kit.find(workflow.job_id).result == [[(1, "one")] * 2, "approved"]
            assert len(env.get_events("waiting")) == 1, "A replay repeated a finished step."
