from jobkit import perform_all_later
from jobkit.store import maintenance
from tests.sample import kit
from tests.sample.jobs.basic import EventJob, FailingJob
from tests.support.manual_worker import ManualWorker, get_job_states

DAY = 86400


def prune_history(environment):
    """Run the dispatcher until pruning is complete, and return the number of passes."""
    dispatcher, passes = ManualWorker(environment).dispatcher, 1
    while dispatcher.tick() < 0.5:
        passes += 1
    return passes


def test_default_retention_prunes_finished_jobs_in_chunks_and_keeps_failed_jobs(
    database_environment,
):
    perform_all_later(map(EventJob, range(2 * maintenance.PRUNE_SIZE + 1)))
    failed, batch = FailingJob.perform_later(), kit.batch([])
    database_environment.drain("--log-level", "error")
    database_environment.app_state.clock_offset = DAY - 600
    prune_history(database_environment)
    assert kit.counts()["finished"] == 2 * maintenance.PRUNE_SIZE + 1
    database_environment.app_state.clock_offset = 30 * DAY
    assert prune_history(database_environment) >= 3
    assert (kit.counts()["finished"], get_job_states(failed)) == (0, ["failed"])
    assert kit.find_batch(batch.batch_id) is None


def test_zero_keeps_no_finished_job_and_failed_ones_can_expire(database_environment):
    database_environment.configure(JOBKIT_KEEP_FINISHED_FOR=0, JOBKIT_KEEP_FAILED_FOR="7d")
    finished, failed = EventJob.perform_later(), FailingJob.perform_later()
    database_environment.drain()
    assert (kit.find(finished.job_id), get_job_states(failed)) == (None, ["failed"])
    database_environment.app_state.clock_offset = 8 * DAY
    prune_history(database_environment)
    assert kit.find(failed.job_id) is None
