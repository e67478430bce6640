"""Timeouts, and cancelling."""

import signal

import pytest

from jobkit.payload import Outcome
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import BarrierJob, EventJob, FailingJob
from tests.sample.jobs.faulty import (
    BrieflyBlockedJob,
    ForkingJob,
    HangJob,
    ProgressReportingJob,
    RetriedTimedJob,
    SleepJob,
    SubprocessJob,
    TimedAsyncJob,
    TimedJob,
)
from tests.support.environment import has_exited
from tests.support.manual_worker import ManualWorker, get_job_states
from tests.support.waiting import wait_until


@pytest.mark.parametrize("hang_mode", ["loop", "sleep", "socket", "gil"])
def test_timeout_stops_job_in_every_hang_mode(environment, hang_mode):
    environment.start_worker()
    record = environment.wait_for_state(TimedJob.perform_later(hang_mode), "failed")
    assert [error.error_class for error in record.errors] == ["jobkit.errors.JobTimeout"]
    assert (record.executions, len(environment.get_events("start"))) == (1, 1)
    environment.wait_for_state(EventJob.perform_later(), "finished")


@pytest.mark.parametrize("mode", [[], ["--single-process"]], ids=["fork", "threads"])
def test_timeout_records_traceback_and_frees_thread(environment, mode):
    job, after = TimedJob.perform_later("loop"), EventJob.perform_later()
    environment.drain("--threads", "1", *mode)
    assert "in hang" in kit.find(job.job_id).errors[0].traceback
    assert kit.find(after.job_id).state == "finished"


def test_timeout_cancels_an_async_job_and_lets_it_clean_up(environment):
    job = TimedAsyncJob.perform_later()
    environment.drain()
    assert kit.find(job.job_id).errors[0].error_class == "jobkit.errors.JobTimeout"
    assert len(environment.get_events("cleaned up")) == 1


def test_other_jobs_finish_before_blocked_worker_is_killed(environment):
    other_job, blocked_job = SleepJob.perform_later("other", 3), TimedJob.perform_later("socket")
    environment.drain()
    assert [kit.find(job.job_id).state for job in (other_job, blocked_job)] == [
        "finished",
        "failed",
    ]
    assert len(environment.get_events("start", "other")) == 1


def test_timed_out_process_exits_before_retry_starts(database_environment):
    job = RetriedTimedJob.perform_later(str(database_environment.directory / "pids"))
    database_environment.drain("--processes", "2")
    assert [event.overlaps for event in database_environment.get_events("start")] == [[], []]
    assert (
        kit.find(job.job_id).state,
        len(database_environment.get_events("retries exhausted")),
    ) == ("failed", 1)


def test_progress_shows_while_a_job_runs_and_restarts_its_timeout(database_environment):
    job = ProgressReportingJob.perform_later()
    database_environment.start_worker()
    assert 0 < wait_until(lambda: kit.find(job.job_id).progress).done <= 25
    assert database_environment.wait_for_state(job, "finished").progress == (25, 25)


def test_cancelled_job_never_runs(database_environment):
    jobs = [EventJob.perform_later(), EventJob.set(wait=0.1).perform_later()]
    assert [kit.cancel(job.job_id) for job in jobs] == ["cancelled", "cancelled"]
    database_environment.drain()
    assert [kit.find(job.job_id).state for job in jobs] == ["cancelled", "cancelled"]
    assert database_environment.get_event_keys() == []


@pytest.mark.parametrize("hang_mode", ["loop", "socket"])
def test_cancel_stops_a_running_job(database_environment, hang_mode):
    job = HangJob.perform_later(hang_mode)
    database_environment.start_worker()
    database_environment.wait_for_event("start")
    assert kit.cancel(job.job_id) == "requested"
    assert database_environment.wait_for_state(job, "cancelled").errors == []
    assert len(database_environment.get_events("start")) == 1


def test_cancel_is_too_late_for_a_finished_or_unknown_job(database_environment):
    job = EventJob.perform_later()
    ManualWorker(database_environment).perform_due()
    assert [kit.cancel(job.job_id), kit.cancel("no such job")] == ["too_late", "too_late"]


@pytest.mark.parametrize(("end", "state"), [("commit", "cancelled"), ("rollback", "finished")])
@pytest.mark.parametrize("is_separate", [False, True], ids=["shared", "separate"])
def test_cancel_commits_or_rolls_back_with_transaction(
    database_environment, end, state, is_separate
):
    if is_separate:
        database_environment.configure(JOBKIT_DATABASE_URI="sqlite:///queue.sqlite3")
        db.create_all()
    job = EventJob.perform_later()
    db.session.add(Account())
    assert kit.cancel(job.job_id) == "cancelled"
    getattr(db.session, end)()
    ManualWorker(database_environment).perform_due()
    assert kit.find(job.job_id).state == state


@pytest.mark.parametrize("adapter", ["solid", "async"])
def test_job_can_be_cancelled_in_the_transaction_that_enqueued_it(environment, adapter):
    environment.configure(JOBKIT_QUEUE_ADAPTER=adapter)
    db.session.add(Account())
    job = EventJob.perform_later()
    assert kit.cancel(job.job_id) == "cancelled"
    db.session.commit()
    environment.wait_for_state(job, "cancelled")
    assert environment.get_event_keys() == []


def test_row_that_the_app_has_locked_stalls_no_other_job(server_environment):
    running = BarrierJob.perform_later()
    server_environment.start_worker()
    server_environment.wait_for_event("start")
    db.session.add(Account())
    assert kit.cancel(running.job_id) == "requested"
    server_environment.release_barrier()
    server_environment.wait_for_event("end")
    for _ in range(3):
        server_environment.wait_for_state(
            EventJob.set(immediately=True).perform_later(), "finished"
        )
    db.session.rollback()
    assert server_environment.wait_for_state(running, "finished").executions == 1


def test_blocked_job_that_returns_does_not_interrupt_other_jobs(environment):
    other_job, _ = SleepJob.perform_later("other", 4), BrieflyBlockedJob.perform_later()
    environment.drain()
    assert (kit.find(other_job.job_id).state, environment.get_event_keys("start")) == (
        "finished",
        ["other"],
    )


@pytest.mark.parametrize("hang_mode", ["sleep", "gil"])
def test_subprocesses_of_killed_job_are_killed(environment, hang_mode):
    SubprocessJob.perform_later(hang_mode)
    environment.drain()
    wait_until(lambda: has_exited(environment.get_event_keys("start")[0]))


def test_process_forked_by_job_has_default_sigterm_handling(environment):
    ForkingJob.perform_later()
    environment.drain()
    assert environment.get_event_keys("child ended") == [-signal.SIGTERM]


def test_job_whose_error_handlers_also_had_to_be_killed_fails(environment):
    job, manual_worker = EventJob.perform_later(), ManualWorker(environment)
    for _ in range(2):
        manual_worker.record_outcome(manual_worker.claim()[0], Outcome("timed_out", executed=False))
    assert "and its error handlers exceeded" in kit.find(job.job_id).errors[0].message


def test_operations_inside_write_transaction_do_not_deadlock(database_environment):
    failed, waiting = FailingJob.perform_later(), EventJob.set(wait=60).perform_later()
    ManualWorker(database_environment).perform_due()
    db.session.add(Account())
    db.session.flush()
    kit.pause("default")
    kit.resume("default")
    assert (kit.retry(failed.job_id), kit.discard(waiting.job_id)) == (True, True)
    db.session.commit()
    assert [kit.find(job.job_id).state for job in (failed, waiting)] == ["ready", "discarded"]


@pytest.mark.parametrize("is_separate", [False, True], ids=["shared", "separate"])
def test_rollback_reverts_operations_only_on_shared_sqlite_file(database_environment, is_separate):
    if is_separate:
        database_environment.configure(JOBKIT_DATABASE_URI="sqlite:///queue.sqlite3")
        db.create_all()
    manual_worker = ManualWorker(database_environment)
    failed, waiting = FailingJob.perform_later(), EventJob.set(wait=60).perform_later()
    manual_worker.perform_due()
    kit.pause("resumed")
    paused, resumed = (EventJob.set(queue=name).perform_later() for name in ("paused", "resumed"))
    db.session.add(Account())
    kit.retry(failed.job_id)
    kit.discard(waiting.job_id)
    kit.pause("paused")
    kit.resume("resumed")
    db.session.rollback()
    manual_worker.claim(3)
    job_states = get_job_states(failed, waiting, paused, resumed)
    if database_environment.url.startswith("sqlite") and not is_separate:
        assert job_states == ["failed", "scheduled", "running", "ready"]
    else:
        assert job_states == ["running", "discarded", "ready", "running"]
