"""`jobkit check --jobs`."""

from tests.sample.jobs.basic import EventJob
from tests.support.admin import insert_history_rows, run_command, update_job_row


def test_stored_jobs_that_no_longer_fit_are_reported(environment):
    job = EventJob.perform_later()
    insert_history_rows(environment, 1, "finished", job_class="tests.sample.RemovedJob")
    assert "Every stored job fits" in run_command(environment, "check", "--jobs")

    update_job_row(environment, job, arguments='{"kwargs":{"removed":1}}')
    insert_history_rows(environment, 2, job_class="tests.sample.RemovedJob")
    output = run_command(environment, "check", "--jobs", status=1)

    assert "cannot run 3 stored jobs" in output
    assert all(name in output for name in ("RemovedJob", "removed"))
    run_command(environment, "check")
