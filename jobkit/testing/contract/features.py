"""Each feature works if the adapter declares it, and is rejected by name otherwise."""

import time

import pytest

from jobkit import UnsupportedFeature, perform_all_later
from jobkit.testing.contract import jobs
from jobkit.testing.contract.app import Ticket, get_session
from jobkit.testing.contract.environment import ContractEnvironment, ExecutionMode


def _count_tickets(seats: int) -> int:
    get_session().rollback()
    return get_session().query(Ticket).filter_by(seats=seats).count()


class FeatureTests:
    execution_mode: ExecutionMode
    #: How many jobs a busy worker prefetches. A later job cannot overtake them.
    prefetch_count = 0

    def test_delays(self, env: ContractEnvironment) -> None:
        due_at = time.time() + 0.3
        if env.check_feature("delays", jobs.InspectionJob.set(wait=0.3).perform_later):
            assert env.wait_for_events()[0] >= due_at

    def test_priorities(self, env: ContractEnvironment) -> None:
        env.reset_prefetch()
        priorities = [20, 0, -1, 5]
        queued_jobs = [jobs.RecordEventJob.set(priority=p).build(p) for p in priorities]
        barriers = ["first", "second"] if self.execution_mode == "background" else []
        blocker = jobs.BarrierJob.set(priority=-10 if "priorities" in env.adapter.features else 0)
        perform_all_later(map(blocker.build, barriers))
        env.wait_for_events("waiting", len(barriers))
        prefetched_jobs = [blocker.build("first") for _ in range(self.prefetch_count)]
        perform_all_later(prefetched_jobs)
        try:
            if env.check_feature("priorities", lambda: perform_all_later(queued_jobs)):
                env.release_barrier("first")  # One free slot gives a total order.
                expected = priorities if self.execution_mode == "inline" else sorted(priorities)
                assert env.wait_for_events(count=4) == expected
        finally:
            for barrier in barriers:
                env.release_barrier(barrier)
            env.wait_for_events("released", len(barriers) + len(prefetched_jobs))

    def test_timeout(self, env: ContractEnvironment) -> None:
        if self.execution_mode != "background":  # The caller's thread is never interrupted.
            env.release_barrier("slow")
        if env.check_feature("timeout", lambda: jobs.TimeoutJob.perform_later("slow")):
            expected = "timed out" if self.execution_mode == "background" else "released"
            assert env.wait_for_events(expected)

    def test_limit(self, env: ContractEnvironment) -> None:
        env.release_barrier("follower")
        if self.execution_mode != "background":
            env.release_barrier("holder")
        if env.check_feature("limit", lambda: jobs.ConcurrencyLimitedJob.perform_later("holder")):
            env.wait_for_events("waiting")
            jobs.ConcurrencyLimitedJob.perform_later("follower")
            env.wait_for_earlier_jobs()
            env.release_barrier("holder")
            env.wait_until(lambda: {"holder", "follower"} <= {*env.get_events("released")})
            released = env.get_events("released")
            assert released.index("holder") < released.index("follower")

    def test_rate(self, env: ContractEnvironment) -> None:
        first, second = map(jobs.RateLimitedJob, "ab")
        if env.check_feature("rate", lambda: perform_all_later([first, second])):
            env.wait_for_events()
            env.wait_for_earlier_jobs()
            assert env.get_events() == (["a", "b"] if self.execution_mode == "inline" else ["a"])
            if "records" in env.adapter.features:
                assert env.kit.discard(second.job_id)  # It is still queued.

    def test_unique(self, env: ContractEnvironment) -> None:
        if env.check_feature("unique", lambda: perform_all_later(map(jobs.UniqueJob, "aa"))):
            env.wait_for_events()
            env.wait_for_earlier_jobs()
            assert env.get_events() == (["a", "a"] if self.execution_mode == "inline" else ["a"])

    def test_batches(self, env: ContractEnvironment) -> None:
        *members, callback = map(jobs.RecordEventJob, ["member", "member", "callback"])
        if env.check_feature("batches", lambda: env.kit.batch(members, on_success=callback)):
            assert env.wait_for_events(count=3) == ["member", "member", "callback"]

    def test_steps(self, env: ContractEnvironment) -> None:
        jobs.StepsJob.perform_later()
        if "steps" in env.adapter.features:
            assert env.wait_for_events(count=3) == [0, 1, 2]
        else:  # Steps are detected only at run time.
            env.check_unsupported_message("steps", env.wait_for_events()[0])

    def test_transactional(self, env: ContractEnvironment) -> None:
        if not env.check_feature("transactional", jobs.RetriedTransactionalJob(98).enqueue):
            return
        env.wait_until(lambda: _count_tickets(seats=98))
        env.wait_for_earlier_jobs()
        assert _count_tickets(seats=98) == 1, "A failed attempt's write was committed."
        if env.adapter.needs_worker:
            jobs.CrashAfterCommitJob.perform_later(99)
            env.wait_for_crash_recovery()
            assert _count_tickets(seats=99) == 1, "A committed job ran again after a crash."

    def test_at_most_once(self, env: ContractEnvironment) -> None:
        if not env.check_feature("at_most_once", jobs.AtMostOnceJob("once").enqueue):
            return
        assert env.wait_for_events() == ["once"]
        if env.adapter.needs_worker:
            job = jobs.AtMostOnceCrashJob.perform_later()
            env.wait_for_crash_recovery()
            run_count = env.get_events("crash").count(job.job_id)
            assert run_count == 1, "An at-most-once job ran again after a crash."

    def test_keep_result(self, env: ContractEnvironment) -> None:
        job = jobs.ResultJob()
        if env.check_feature("keep_result", job.enqueue) and not env.adapter.runs_inline:
            assert "records" in env.adapter.features, "A result is unreadable without records."
            env.wait_for_state(job.job_id, "finished")
            assert env.kit.find(job.job_id).result == (1, "one")

    def test_records(self, env: ContractEnvironment) -> None:
        job = jobs.RecordEventJob.perform_later("recorded")
        env.wait_for_events()
        if "records" in env.adapter.features:
            env.wait_for_state(job.job_id, "finished")
        else:
            with pytest.raises(UnsupportedFeature, match=env.adapter.name):
                env.kit.find(job.job_id)
