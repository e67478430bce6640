"""The `async` adapter's threads, and the handling of its jobs at exit and after a fork."""

import threading
import time

import pytest

from jobkit import AsyncAdapter, Job, perform_all_later
from tests.sample import kit
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.support.scripts import run_script
from tests.support.waiting import wait_until


@pytest.fixture
def count_job_threads():
    """Return a function that counts the job threads started during the test."""
    existing_threads = set(threading.enumerate())
    return lambda: sum(
        thread.name == "jobkit-job" for thread in {*threading.enumerate()} - existing_threads
    )


def test_thread_count_scales_between_min_threads_and_max_threads(
    make_environment, count_job_threads
):
    environment = make_environment(
        JOBKIT_QUEUE_ADAPTER=AsyncAdapter(min_threads=1, max_threads=3, idletime=0.05)
    )
    assert count_job_threads() == 0
    perform_all_later(BarrierJob() for _ in range(6))
    environment.wait_for_event("start", times=3)
    assert (count_job_threads(), len(environment.get_events("start"))) == (3, 3)
    environment.release_barrier()
    environment.wait_for_count("finished", 6)
    wait_until(lambda: count_job_threads() == 1)
    kit.close()
    wait_until(lambda: count_job_threads() == 0)


def test_job_runs_after_all_threads_reach_idle_timeout(make_environment, count_job_threads):
    environment = make_environment(JOBKIT_QUEUE_ADAPTER=AsyncAdapter(idletime=0.01))
    for _ in range(3):
        environment.wait_for_state(EventJob.perform_later(), "finished")
        wait_until(lambda: count_job_threads() == 0)


def test_delayed_job_runs_no_sooner_than_it_is_due(make_environment):
    environment = make_environment(JOBKIT_QUEUE_ADAPTER="async")
    due_at = time.time() + 0.3
    EventJob.set(wait=0.3).perform_later()
    assert environment.wait_for_event("ran").at >= due_at


class ChainJob(Job):
    def perform(self, remaining):
        (ChainJob if remaining else EventJob).perform_later(remaining - 1)


def test_close_runs_jobs_enqueued_during_shutdown(make_environment, count_job_threads):
    environment = make_environment(JOBKIT_QUEUE_ADAPTER="async")
    ChainJob.perform_later(5)
    kit.close()
    assert environment.get_event_keys() == [-1]
    wait_until(lambda: count_job_threads() == 0)


def test_exit_runs_due_jobs_and_logs_dropped_scheduled_jobs(tmp_path):
    output = run_script(
        tmp_path,
        """
        class AwaitingJob(Job):
            async def perform(self):
                PrintJob.perform_later("from a coroutine")

        app.config["JOBKIT_QUEUE_ADAPTER"] = "async"
        JobKit(app)
        with app.app_context():
            print(PrintJob.set(wait=3600).perform_later("late").job_id)
            for _ in range(20):
                PrintJob.perform_later("due")
            AwaitingJob.perform_later()
        """,
    )
    assert (output.count("due"), output.count("from a coroutine")) == (20, 1)
    assert f"Dropped the scheduled script.PrintJob (Job ID: {output[:36]})" in output
    assert "late" not in output


def test_forked_child_has_an_empty_queue_and_threads_of_its_own(tmp_path):
    output = run_script(
        tmp_path,
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # About forking with threads.
        app.config["JOBKIT_QUEUE_ADAPTER"] = "async"
        kit = JobKit(app)
        with app.app_context():
            PrintJob.set(wait=3600).perform_later("the parent's")
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
            else:
                assert kit.query() == []
            PrintJob.perform_later("in the parent" if child else "in the child")
        """,
    )
    child, parent, dropped = output.splitlines()
    assert (child, parent) == ("in the child", "in the parent")
    assert dropped.startswith("Dropped the scheduled")


@pytest.mark.parametrize("options", [{"max_threads": 0}, {"min_threads": 6}, {"idletime": 0}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(ValueError, match="AsyncAdapter needs"):
        AsyncAdapter(**options)
