"""One job's stop, crash or resource use must not harm the other jobs of its worker."""

import os
import signal
import sys

import psutil
import pytest

from jobkit import perform_all_later
from tests.runtime.jobs import (
    ConnectionSleepJob,
    CreditJob,
    OrphaningJob,
    ShellJob,
    SlowStatementJob,
    SupervisorKillingJob,
)
from tests.runtime.probes import count_slow_statements, wait_for_shell_pid
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.sample.jobs.faulty import HangJob, NoRerunJob, PoisonJob, SleepJob, TimedJob
from tests.support.environment import has_exited
from tests.support.waiting import wait_until


def test_neighbour_of_stuck_jobs_outlasts_the_shutdown_timeout(environment):
    environment.configure(JOBKIT_SHUTDOWN_TIMEOUT=0.1)
    neighbour, cancelled = NoRerunJob.perform_later(), HangJob.perform_later("sleep")
    timed = TimedJob.perform_later("socket")
    worker = environment.start_worker()
    started = environment.wait_for_event("start", times=3)
    kit.cancel(cancelled.job_id)
    wait_until(lambda: worker.log.count("is still blocked") == 2)
    environment.wait_for_state(EventJob.set(wait=1).perform_later(), "finished")
    assert environment.wait_for_event("ran").pid != started.pid
    environment.release_barrier()
    assert environment.wait_for_state(neighbour, "finished").errors == []
    environment.wait_for_state(timed, "failed")
    environment.wait_for_state(cancelled, "cancelled")
    assert len(environment.get_events("start")) == 3


def test_timeout_ends_the_jobs_statement_without_replacing_the_worker(database_environment):
    BarrierJob.perform_later()
    job = SlowStatementJob.set(timeout=0.5).perform_later()
    worker = database_environment.start_worker()
    (error,) = database_environment.wait_for_state(job, "failed").errors
    assert (error.error_class, "being replaced" in worker.log) == (
        "jobkit.errors.JobTimeout",
        False,
    )
    if db.engine.dialect.name != "sqlite":
        wait_until(lambda: not count_slow_statements(), 3)


def test_stuck_job_releases_the_lock_that_its_neighbour_waits_for(database_environment):
    db.session.add(Account(id=1))
    db.session.commit()
    stuck = CreditJob.set(timeout=1).perform_later(100, "sleep")
    neighbour = CreditJob.set(wait=0.5).perform_later(1)
    BarrierJob.perform_later()
    database_environment.start_worker()
    database_environment.wait_for_event("locked", 100)
    database_environment.wait_for_state(neighbour, "finished")
    database_environment.wait_for_state(CreditJob.perform_later(1), "finished")
    database_environment.release_barrier()
    database_environment.wait_for_state(stuck, "failed")
    assert db.session.get(Account, 1).balance == 2


def test_cancel_kills_only_the_jobs_own_subprocess(environment):
    launchers = ("subprocess", "system", "multiprocessing")
    neighbour = ShellJob.perform_later("neighbour", "system")
    jobs = [ShellJob.perform_later(launcher, launcher) for launcher in launchers]
    environment.start_worker("--threads", "4")
    neighbour_pid, *pids = (wait_for_shell_pid(environment, k) for k in ("neighbour", *launchers))
    for job in jobs:
        kit.cancel(job.job_id)
    for job in jobs:
        environment.wait_for_state(job, "cancelled")
    assert (all(map(has_exited, pids)), has_exited(neighbour_pid)) == (True, False)
    environment.release_barrier("neighbour")
    environment.wait_for_state(neighbour, "finished")


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_signal_to_the_supervisors_group_spares_a_jobs_subprocess(environment, signum):
    job = ShellJob.perform_later("shell")
    worker = environment.start_worker()
    wait_for_shell_pid(environment, "shell")
    worker.signal_group(signum)
    worker.wait_for_log("Stopping")
    environment.release_barrier("shell")
    assert (worker.wait(), kit.find(job.job_id).state) == (0, "finished")


def test_subprocess_dies_with_a_killed_supervisor(environment):
    ShellJob.perform_later("shell")
    worker = environment.start_worker()
    shell_pid = wait_for_shell_pid(environment, "shell")
    worker.send_signal(signal.SIGKILL)
    wait_until(lambda: has_exited(shell_pid))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has subreapers.")
def test_supervisor_reaps_the_orphans_that_it_adopts(environment):
    OrphaningJob.perform_later()
    environment.start_worker(app="tests.runtime.subreaper_app")
    orphan_pid = environment.wait_for_event("orphan").key
    wait_until(lambda: not psutil.pid_exists(orphan_pid))


def test_neighbours_of_a_crashing_job_run_concurrently(environment):
    poison = PoisonJob()
    perform_all_later([*(BarrierJob() for _ in range(7)), poison])
    environment.start_worker("--threads", "8")
    environment.wait_for_state(poison, "failed")

    def count_running_neighbours():
        return sum(not has_exited(e.pid) for e in environment.get_events("start", "barrier"))

    wait_until(lambda: count_running_neighbours() == 7)
    environment.release_barrier()
    environment.wait_for_count("finished", 7)


def test_job_that_kills_the_whole_supervisor_fails_alone(environment):
    poison, neighbour = SupervisorKillingJob.perform_later(), SleepJob.perform_later("neighbour", 1)
    statuses = [
        environment.start_worker("--drain", ready=False, TEST_PID=str(os.getpid())).wait()
        for _ in range(6)
    ]
    assert statuses == [-signal.SIGKILL] * 5 + [0]
    assert [kit.find(job.job_id).state for job in (poison, neighbour)] == ["failed", "finished"]


def test_jobs_wait_for_a_connection_when_threads_outnumber_them(make_environment):
    pool_options = {"pool_size": 1, "max_overflow": 1, "pool_timeout": 1}
    environment = make_environment(SQLALCHEMY_ENGINE_OPTIONS=pool_options)
    perform_all_later(ConnectionSleepJob(0.3) for _ in range(12))
    output = environment.drain("--threads", "12")
    assert "12 threads share 2 connections" in output
    assert (kit.counts()["finished"], kit.counts()["failed"]) == (12, 0)
