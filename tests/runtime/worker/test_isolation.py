"""Jobs with `isolation = "process"`."""

import os
import signal

import psutil
import pytest
from sqlalchemy import func, select

from jobkit import perform_all_later
from tests.runtime.isolated_jobs import (
    IsolatedEchoJob,
    IsolatedFailingJob,
    IsolatedHangJob,
    IsolatedImportJob,
    IsolatedJob,
    IsolatedMemoryJob,
    IsolatedPoisonJob,
    IsolatedProgressJob,
    IsolatedShellJob,
    IsolatedStatementJob,
)
from tests.runtime.probes import count_slow_statements, wait_for_shell_pid
from tests.sample import Item, db, kit
from tests.sample.jobs.basic import EventJob
from tests.sample.jobs.faulty import NoRerunJob
from tests.support.environment import has_exited
from tests.support.waiting import wait_until

IMPORTS = {"JOBKIT_IMPORTS": ["tests.runtime.isolated_jobs"]}


@pytest.fixture
def environment(make_environment):
    return make_environment(**IMPORTS)


@pytest.mark.parametrize("config", [IMPORTS, {}], ids=["imported at boot", "imported at first use"])
def test_job_runs_on_the_main_thread_of_a_reused_process(make_environment, config):
    environment = make_environment(**config)
    first = IsolatedJob.perform_later("first")
    perform_all_later([IsolatedJob("second"), EventJob("plain")])
    environment.drain("--threads", "1")
    events = {event.key: event for event in environment.get_events("ran")}
    assert events["first"].pid == events["second"].pid != events["plain"].pid
    assert (events["first"].is_main, kit.find(first.job_id).executions) == (True, 1)


def test_result_error_and_progress_reach_the_store(environment):
    echo, failing = IsolatedEchoJob.perform_later([1]), IsolatedFailingJob.perform_later("boom")
    running = IsolatedProgressJob.perform_later()
    environment.start_worker()
    assert environment.wait_for_state(echo, "finished").result == [1]
    assert environment.wait_for_state(failing, "failed").errors[0].message == "boom"
    assert wait_until(lambda: kit.find(running.job_id).progress) == (3, 10)


def test_timeout_cancel_and_crash_end_only_the_jobs_process(environment):
    neighbour = NoRerunJob.perform_later()
    environment.start_worker("--threads", "6")
    environment.wait_for_event("start", "barrier")
    timed = [IsolatedHangJob.set(timeout=0.3).perform_later(mode) for mode in ("sleep", "gil")]
    cancelled, poison = IsolatedHangJob.perform_later("socket"), IsolatedPoisonJob.perform_later()
    environment.wait_for_event("start", "socket")
    kit.cancel(cancelled.job_id)
    environment.wait_for_state(cancelled, "cancelled")
    errors = [environment.wait_for_state(job, "failed").errors for job in timed]
    assert [[e.error_class for e in each] for each in errors] == [["jobkit.errors.JobTimeout"]] * 2
    assert "in hang" in errors[0][0].traceback
    assert len(environment.wait_for_state(poison, "failed").errors) == 5
    for mode in ("sleep", "gil", "socket"):
        (start,) = environment.get_events("start", mode)
        assert has_exited(start.pid)
    environment.release_barrier()
    assert environment.wait_for_state(neighbour, "finished").errors == []


def test_cancel_ends_the_statement_and_the_subprocess(server_environment):
    server_environment.configure(**IMPORTS)
    jobs = [IsolatedStatementJob.perform_later(), IsolatedShellJob.perform_later("shell")]
    server_environment.start_worker()
    shell_pid = wait_for_shell_pid(server_environment, "shell")
    wait_until(count_slow_statements)
    for job in jobs:
        kit.cancel(job.job_id)
        server_environment.wait_for_state(job, "cancelled")
    wait_until(lambda: has_exited(shell_pid) and not count_slow_statements(), 3)


def test_shutdown_interrupts_at_a_checkpoint(environment):
    job = IsolatedImportJob.perform_later(100_000, pause=0.02)
    worker = environment.start_worker()
    wait_until(lambda: db.session.scalar(select(func.count(Item.id))))
    worker.stop()
    assert (kit.find(job.job_id).state, "Interrupted" in worker.log) == ("ready", True)


def test_job_process_and_its_subprocess_die_with_the_worker(environment):
    IsolatedShellJob.perform_later("shell")
    IsolatedHangJob.perform_later("gil")
    supervisor = environment.start_worker()
    pids = [wait_for_shell_pid(environment, "shell"), environment.wait_for_event("start").pid]
    os.kill(supervisor.get_children()[0].pid, signal.SIGKILL)
    wait_until(lambda: all(map(has_exited, pids)))


def test_process_is_replaced_above_max_memory_or_when_killed_while_idle(environment):
    (environment.directory / "queue.yml").write_text("workers: [{threads: 1, max_memory: 200MB}]")
    environment.start_worker()
    environment.wait_for_state(IsolatedMemoryJob.perform_later(200), "finished")
    environment.wait_for_state(IsolatedJob.perform_later("idle"), "finished")
    os.kill(idle_pid := environment.wait_for_event("ran", "idle").pid, signal.SIGKILL)
    wait_until(lambda: has_exited(idle_pid))
    assert environment.wait_for_state(IsolatedJob.perform_later(), "finished").errors == []
    assert len({event.pid for event in environment.get_events("ran")}) == 3


def test_job_that_a_dying_process_never_read_is_not_counted_as_crashed(environment):
    (environment.directory / "queue.yml").write_text("workers: [{threads: 1}]")
    environment.start_worker()
    environment.wait_for_state(IsolatedJob.perform_later("idle"), "finished")
    os.kill(idle_pid := environment.wait_for_event("ran", "idle").pid, signal.SIGSTOP)
    wait_until(lambda: psutil.Process(idle_pid).status() == psutil.STATUS_STOPPED)
    environment.wait_for_state(job := IsolatedJob.perform_later(), "running")
    os.kill(idle_pid, signal.SIGKILL)
    assert environment.wait_for_state(job, "finished").errors == []


def test_worker_that_cannot_fork_fails_the_job_and_names_the_cure(environment):
    job = IsolatedJob.perform_later()
    environment.drain("--single-process")
    assert "without --single-process" in kit.find(job.job_id).errors[0].message
    assert environment.get_events() == []
