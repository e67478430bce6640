"""Tests of adapters whose jobs run in worker processes, which a job can signal and crash."""

import psutil
import pytest

from jobkit.testing.contract import jobs
from jobkit.testing.contract.environment import ContractEnvironment
from jobkit.testing.contract.job_bodies import BODIES


def _has_exited(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class WorkerTests:
    def test_job_reruns_after_process_is_killed(self, env: ContractEnvironment) -> None:
        job = jobs.CrashOnceJob.perform_later()
        assert env.wait_for_events("crash", count=2) == [job.job_id] * 2

    @pytest.mark.parametrize("name", BODIES)
    def test_job_body_behaves_as_on_solid(self, env: ContractEnvironment, name: str) -> None:
        jobs.BodyJob.perform_later(name)
        assert env.wait_for_events() == [BODIES[name][1]]

    def test_timeout_stops_async_job(self, env: ContractEnvironment) -> None:
        if env.check_feature("timeout", jobs.AsyncTimeoutJob.perform_later):
            env.wait_for_events("timed out")
            assert env.get_events() == ["cancelled"]

    def test_timeout_kills_subprocess(self, env: ContractEnvironment) -> None:
        if env.check_feature("timeout", jobs.SubprocessTimeoutJob.perform_later):
            [pid] = env.wait_for_events()
            env.wait_for_events("timed out")
            env.wait_until(lambda: _has_exited(pid))

    def test_crash_kills_subprocess(self, env: ContractEnvironment) -> None:
        jobs.SubprocessCrashJob.perform_later()
        env.wait_for_events("crash", count=2)
        env.wait_until(lambda: _has_exited(env.get_events()[0]))
