"""Listing, showing and retrying the failed jobs of Celery and RQ."""

import pytest

from tests.sample.broker_jobs import LoginJob
from tests.sample.jobs.basic import FailingJob
from tests.support.admin import run_command, run_json_command


@pytest.mark.parametrize("adapter", ["celery", "rq"])
def test_failed_jobs_are_listed_shown_and_retried(environment, redis, adapter):
    environment.configure(
        JOBKIT_QUEUE_ADAPTER=adapter,
        JOBKIT_BROKER_URL=redis.url,
        JOBKIT_QUEUE_PREFIX=f"admin_{adapter}",
    )
    login, other = LoginJob.perform_later("ann", "marker"), FailingJob.perform_later("Disk full")
    environment.drain(f"--queues=admin_{adapter}_default")

    def list_ids(*options):
        jobs = run_json_command(environment, "list", *options)
        return [job["job_id"] for job in jobs if job["job_id"] in (login.job_id, other.job_id)]

    listing = run_command(environment, "list", "--state=failed")
    assert "LoginJob(user='ann', password=[FILTERED])" in listing
    assert "ValueError: Disk full" in listing
    assert "Traceback" in run_command(environment, "show", login.job_id)
    assert list_ids("--class=LoginJob") == [login.job_id]
    assert list_ids("--state=ready") == []
    assert "only by class" in run_command(
        environment, "list", f"--adapter={adapter}", "--since=1h", status=1
    )

    assert "Retried 1 job." in run_command(environment, "retry", "--message=disk full", "--yes")
    assert list_ids() == [login.job_id]
    assert "Retried." in run_command(environment, "retry", login.job_id)
    run_command(environment, "retry", login.job_id, status=1)
    assert list_ids() == []
