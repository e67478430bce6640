"""Stop signals, and the start and stop hooks."""

import signal

import pytest
from sqlalchemy import select

from jobkit import perform_all_later
from jobkit.runtime.supervisor import heartbeat
from jobkit.store import outcomes, processes
from jobkit.store.schema import jobs
from tests.sample import db, kit
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.sample.jobs.faulty import HangJob, NoRerunJob, SleepJob
from tests.support.manual_worker import ManualWorker

MODES = pytest.mark.parametrize("mode", [[], ["--single-process"]], ids=["fork", "threads"])


@MODES
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_stop_signal_lets_running_jobs_finish_and_starts_no_more(environment, mode, signal_number):
    running = BarrierJob.perform_later()
    perform_all_later(map(EventJob, range(5)))
    worker = environment.start_worker("--threads", "1", *mode)
    environment.wait_for_event("start")
    worker.signal_group(signal_number)  # To the whole group, as a terminal or systemd does.
    worker.wait_for_log("Stopping")
    environment.release_barrier()
    assert worker.wait() == 0
    assert kit.find(running.job_id).state == "finished"
    assert (kit.counts()["ready"], environment.get_event_keys()) == (5, [])


@MODES
def test_job_exceeding_shutdown_timeout_is_released_without_error(database_environment, mode):
    database_environment.configure(JOBKIT_SHUTDOWN_TIMEOUT=2)
    job, once = HangJob.perform_later("sleep"), NoRerunJob.perform_later()
    worker = database_environment.start_worker(*mode)
    database_environment.wait_for_event("start", times=2)
    children = worker.get_children()
    worker.stop()
    record = kit.find(job.job_id)
    assert (record.state, record.executions, record.errors) == ("ready", 0, [])
    assert kit.find(once.job_id).state == "failed"
    assert not any(child.is_running() for child in children)


@pytest.mark.parametrize(
    "signal_numbers", [[signal.SIGINT, signal.SIGINT], [signal.SIGTERM, signal.SIGQUIT]]
)
def test_second_ctrl_c_or_a_quit_stops_immediately(environment, signal_numbers):
    environment.configure(JOBKIT_SHUTDOWN_TIMEOUT=3600)
    job = HangJob.perform_later("sleep")
    worker = environment.start_worker()
    environment.wait_for_event("start")
    worker.signal_group(signal_numbers[0])
    worker.wait_for_log("Stopping")
    worker.signal_group(signal_numbers[1])
    assert worker.wait() == 0
    assert kit.find(job.job_id).state == "ready"


def test_heartbeats_continue_during_shutdown(environment):
    environment.configure(JOBKIT_ALIVE_THRESHOLD=2)
    job = SleepJob.perform_later("long", 6)
    stopping = environment.start_worker()
    environment.wait_for_event("start")
    environment.start_worker()
    stopping.stop()
    assert kit.find(job.job_id).state == "finished"
    assert len(environment.get_events("start")) == 1


def test_stop_under_load_repeats_nothing(database_environment):
    perform_all_later(map(EventJob, range(20_000)))
    worker = database_environment.start_worker("--log-level", "warning")
    database_environment.wait_for_event("ran", times=500)
    worker.stop()
    counts = kit.counts()
    assert (counts["running"], counts["finished"]) == (
        0,
        len(database_environment.get_event_keys()),
    )


def test_hooks_run_in_order(environment):
    environment.start_worker(app="tests.sample.hooks").wait_for_log("Queues")
    environment.wait_for_event("worker_started")
    environment.wait_for_state(EventJob.perform_later(), "finished")
    environment.workers[0].stop()
    assert [event.event for event in environment.get_events()] == [
        "supervisor_started",
        "worker_started",
        "ran",
        "worker_stopped",
        "supervisor_stopped",
    ]


@pytest.mark.parametrize("hook", ["supervisor_started", "worker_started"])
def test_stop_during_a_slow_start_hook_claims_nothing(environment, hook):
    environment.configure(JOBKIT_SHUTDOWN_TIMEOUT=3600)
    (environment.directory / f"hang-{hook}").touch()
    job = EventJob.perform_later()
    worker = environment.start_worker(app="tests.sample.hooks", ready=False)
    environment.wait_for_event(hook)
    worker.stop()
    assert kit.find(job.job_id).state == "ready"


def test_worker_that_hangs_before_it_registers_is_replaced(environment):
    environment.configure(JOBKIT_ALIVE_THRESHOLD=2)
    (environment.directory / "hang-worker_started").touch()
    worker = environment.start_worker(app="tests.sample.hooks")
    environment.wait_for_state(EventJob.perform_later(), "finished")
    assert "did not start in time" in worker.log


def test_deregistration_waits_for_briefly_locked_row(make_environment, monkeypatch):
    environment = make_environment("postgresql")
    job, manual_worker = EventJob.perform_later(), ManualWorker(environment)
    manual_worker.claim()
    worker_id = db.session.scalar(select(jobs.c.worker_id).with_for_update())
    record_outcomes = outcomes.record_outcomes

    def record_then_unlock(*arguments):
        recorded = record_outcomes(*arguments)
        db.session.rollback()
        return recorded

    monkeypatch.setattr(outcomes, "record_outcomes", record_then_unlock)
    monkeypatch.setattr(heartbeat, "_LOCK_TIMEOUT", 60)
    monitor = heartbeat.HeartbeatMonitor(
        environment.app_state.adapter.runtime_context, processes.ProcessDetails(), dict
    )
    monitor.schedule_recovery(worker_id, {})
    monitor.deregister()
    assert kit.find(job.job_id).state == "ready"
