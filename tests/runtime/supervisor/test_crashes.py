"""Workers and supervisors that are killed or frozen."""

import os
import signal

import pytest

from jobkit import perform_all_later
from jobkit.payload import FINISHED, Outcome
from jobkit.runtime.supervisor.heartbeat import HeartbeatMonitor
from jobkit.store import processes
from tests.sample import kit
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.sample.jobs.faulty import (
    HangJob,
    LauncherJob,
    NoRerunJob,
    PoisonJob,
    PoisonStepJob,
    SleepJob,
)
from tests.support.environment import has_exited
from tests.support.manual_worker import ManualWorker
from tests.support.waiting import wait_until

LONG_THRESHOLD = 3600  # An alive threshold longer than any test.


def simulate_other_host(environment):
    """Return variables for a separate temporary directory, which hides the liveness lock."""
    (environment.directory / "other-host").mkdir(exist_ok=True)
    return {"TMPDIR": str(environment.directory / "other-host")}


def test_killed_workers_job_runs_again_without_waiting_for_the_threshold(database_environment):
    database_environment.configure(JOBKIT_ALIVE_THRESHOLD=LONG_THRESHOLD)
    job = BarrierJob.perform_later()
    database_environment.start_worker()
    os.kill(database_environment.wait_for_event("start").pid, signal.SIGKILL)
    database_environment.wait_for_event("start", times=2)
    database_environment.release_barrier()
    record = database_environment.wait_for_state(job, "finished")
    assert record.executions == 2
    assert [error.error_class for error in record.errors] == ["jobkit.errors.WorkerCrashed"]


def test_subprocesses_of_crashed_worker_are_killed_except_daemons(environment):
    environment.start_worker()
    environment.wait_for_state(LauncherJob.perform_later(), "finished")
    (program,), (daemon,) = (
        environment.get_event_keys("program"),
        environment.get_event_keys("daemon"),
    )
    wait_until(lambda: has_exited(program))
    assert not has_exited(daemon)
    os.kill(daemon, signal.SIGKILL)


def test_restart_on_the_same_host_recovers_a_killed_supervisors_job_immediately(
    database_environment,
):
    database_environment.configure(JOBKIT_ALIVE_THRESHOLD=LONG_THRESHOLD)
    BarrierJob.perform_later()
    first = database_environment.start_worker()
    database_environment.wait_for_event("start")
    first.kill()
    database_environment.start_worker()
    assert database_environment.wait_for_event("start", times=2)


def test_another_host_recovers_job_after_alive_threshold(database_environment):
    database_environment.configure(JOBKIT_ALIVE_THRESHOLD=1)
    BarrierJob.perform_later()
    first = database_environment.start_worker(**simulate_other_host(database_environment))
    database_environment.wait_for_event("start")
    first.kill()
    database_environment.start_worker().wait_for_log("is dead")
    assert database_environment.wait_for_event("start", times=2)


def test_no_worker_outlives_its_supervisor(environment):
    perform_all_later([HangJob("gil"), HangJob("sleep")])
    supervisor = environment.start_worker("--processes", "2", "--threads", "1")
    environment.wait_for_event("start", times=2)
    children = supervisor.get_children()
    supervisor.send_signal(signal.SIGKILL)
    assert len(children) == 2
    wait_until(lambda: all(has_exited(child.pid) for child in children))


@pytest.mark.parametrize("exit_code", [None, 0])
def test_job_that_kills_its_process_is_isolated_and_fails_after_five_runs(
    database_environment, exit_code
):
    other_jobs = [SleepJob(key, 0.3) for key in "ab"]
    poison = PoisonJob(exit_code=exit_code)
    perform_all_later([*other_jobs, poison, *map(EventJob, range(200))])
    database_environment.drain("--log-level", "warning")
    assert len(database_environment.get_events("start", "poison")) == 5
    assert kit.find(poison.job_id).state == "failed"
    assert kit.counts()["finished"] == 202


def test_job_that_holds_the_gil_past_the_threshold_runs_once(environment):
    environment.configure(JOBKIT_ALIVE_THRESHOLD=3)
    environment.start_worker()
    environment.start_worker(**simulate_other_host(environment))
    job = HangJob.set(wait=1).perform_later("gil", 9)
    assert environment.wait_for_state(job, "finished").executions == 1
    assert len(environment.get_events("start")) == 1


def test_delay_and_run_longer_than_alive_threshold_execute_once(environment):
    environment.configure(JOBKIT_ALIVE_THRESHOLD=2)
    environment.start_worker()
    environment.start_worker(**simulate_other_host(environment))
    jobs = [SleepJob.set(wait=6).perform_later("delayed", 0), SleepJob.perform_later("long", 6)]
    assert [environment.wait_for_state(job, "finished").executions for job in jobs] == [1, 1]
    assert len(environment.get_events("start")) == 2


def test_job_that_must_not_rerun_fails_when_its_worker_dies(database_environment):
    started, unstarted = NoRerunJob.perform_later("a"), NoRerunJob.perform_later("b")
    database_environment.release_barrier("b")
    database_environment.start_worker("--threads", "1")
    os.kill(database_environment.wait_for_event("start", "a").pid, signal.SIGKILL)
    assert (
        "rerun_after_crash"
        in database_environment.wait_for_state(started, "failed").errors[0].message
    )
    database_environment.wait_for_state(unstarted, "finished")
    assert database_environment.get_event_keys("start") == ["a", "b"]


def test_resumed_supervisor_continues_after_its_job_was_reclaimed(server_environment):
    server_environment.configure(JOBKIT_ALIVE_THRESHOLD=1)
    job = BarrierJob.perform_later()
    frozen = server_environment.start_worker()
    server_environment.wait_for_event("start")
    frozen.signal_group(signal.SIGSTOP)
    other = server_environment.start_worker()
    server_environment.wait_for_event("start", times=2)
    server_environment.release_barrier()
    server_environment.wait_for_state(job, "finished")
    other.stop()
    frozen.signal_group(signal.SIGCONT)
    server_environment.wait_for_state(EventJob.perform_later(), "finished")
    assert kit.counts()["finished"] == 2


def test_late_result_is_rejected_and_a_dead_worker_claims_nothing(database_environment):
    job = EventJob.perform_later()
    slow, other = ManualWorker(database_environment), ManualWorker(database_environment)
    (payload,) = slow.claim()
    processes.delete_processes(slow.store, [slow.id])
    HeartbeatMonitor(slow.adapter.runtime_context, processes.ProcessDetails(), dict).tick()
    assert slow.claim() == []
    processes.register_process(other.store, other.id, None, processes.ProcessDetails())
    (reclaimed,) = other.claim()
    slow.record_outcome(payload, Outcome("failed"))
    assert kit.find(job.job_id).state == "running"
    other.record_outcome(reclaimed, FINISHED)
    slow.record_outcome(payload, Outcome("failed"))
    assert (kit.counts()["finished"], kit.counts()["failed"]) == (1, 0)


def test_frozen_worker_is_replaced_by_its_supervisor(make_environment):
    environment = make_environment("postgresql", JOBKIT_ALIVE_THRESHOLD=2)
    job = BarrierJob.perform_later()
    environment.start_worker()
    os.kill(environment.wait_for_event("start").pid, signal.SIGSTOP)
    environment.wait_for_event("start", times=2)
    environment.release_barrier()
    assert environment.wait_for_state(job, "finished").errors == []


def test_no_process_is_declared_dead_after_all_are_suspended(environment):
    environment.configure(JOBKIT_ALIVE_THRESHOLD=3)
    (environment.directory / "recurring.yml").write_text(
        "tick: {class: TickJob, schedule: every second}"
    )
    job = BarrierJob.perform_later()
    supervisors = [
        environment.start_worker(),
        environment.start_worker(**simulate_other_host(environment)),
    ]
    environment.wait_for_event("start")
    for supervisor in supervisors:
        supervisor.signal_group(signal.SIGSTOP)
    suspended_at = environment.app_state.now()
    wait_until(lambda: environment.app_state.now() > suspended_at + 4)
    ticks = len(environment.get_events("tick"))
    for supervisor in supervisors:
        supervisor.signal_group(signal.SIGCONT)
    environment.wait_for_event("tick", times=ticks + 2)
    environment.release_barrier()
    assert environment.wait_for_state(job, "finished").executions == 1


@pytest.mark.parametrize("clock_skew", [-3600, 3600])
def test_peer_with_clock_skew_is_not_declared_dead(environment, clock_skew):
    environment.configure(JOBKIT_ALIVE_THRESHOLD=0.3)
    peer = ManualWorker(environment)
    monitor = HeartbeatMonitor(peer.adapter.runtime_context, processes.ProcessDetails(), dict)
    monitor.register()

    def has_monitored_two_thresholds():
        processes.record_heartbeats(peer.store, {peer.id: environment.app_state.now() + clock_skew})
        monitor.tick()
        return monitor.get_healthy_duration() > 0.6

    wait_until(has_monitored_two_thresholds)
    assert peer.id in [process.id for process in processes.find_processes(peer.store)]


def test_unchanged_cursor_does_not_reset_crash_count(environment):
    job = PoisonStepJob.perform_later()
    environment.drain()
    assert (kit.find(job.job_id).state, len(environment.get_events("start"))) == ("failed", 5)
