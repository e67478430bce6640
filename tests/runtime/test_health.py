"""`jobkit health`, lost workers, and parts of a supervisor that are blocked."""

import os
import signal

from sqlalchemy import text

from jobkit import JobKitError
from jobkit.admin.health import describe_health
from jobkit.store.lost_workers import find_lost_workers
from tests.runtime.jobs import BlockingCallbackJob, LoopBlockingJob
from tests.sample import db, kit
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.sample.jobs.flow_control import TickJob
from tests.support.waiting import wait_until


def wait_for_health(environment, expected_text):
    def get_health():
        try:
            return describe_health(environment.app_state)
        except JobKitError as error:
            return str(error)

    wait_until(lambda: expected_text in get_health(), message=get_health)


def wait_for_lost_workers(environment, count):
    store = environment.app_state.adapter.store
    wait_until(lambda: len(find_lost_workers(store, 0)) == count)
    return find_lost_workers(store, 0)


def test_blocked_enqueue_callback_fails_health_and_delays_nothing_else(environment):
    environment.configure(JOBKIT_ALIVE_THRESHOLD=2)
    kit.schedule("blocked", BlockingCallbackJob("blocked"), "every second")
    kit.schedule("other", TickJob("other"), "every second")
    supervisor = environment.start_worker()
    blocked = environment.wait_for_event("blocked")
    wait_for_health(environment, "No progress in the schedule 'blocked'")
    os.kill(supervisor.get_children()[0].pid, signal.SIGKILL)
    environment.wait_for_state(EventJob.set(wait=0.2).perform_later(), "finished", timeout=8)
    assert environment.get_events("tick", "other")[-1].due > blocked.at
    environment.release_barrier("callback")
    assert environment.wait_for_event("tick", "blocked").due <= blocked.at
    wait_for_health(environment, "Healthy")
    assert kit.counts()["failed"] == 0


def test_blocked_event_loop_fails_health(environment):
    environment.configure(JOBKIT_ALIVE_THRESHOLD=2)
    job = LoopBlockingJob.perform_later()
    environment.start_worker()
    environment.wait_for_event("start")
    wait_for_health(environment, "making no progress")
    environment.release_barrier()
    assert environment.wait_for_state(job, "finished").executions == 1
    wait_for_health(environment, "Healthy")


def test_table_lock_fails_health_but_kills_no_worker(make_environment):
    environment = make_environment("postgresql", JOBKIT_ALIVE_THRESHOLD=2)
    supervisor = environment.start_worker()
    environment.wait_for_state(EventJob.perform_later("before"), "finished")
    job = EventJob.set(wait=0.5).perform_later("after")
    EventJob.set(queue="paused").perform_later()
    with db.engine.begin() as connection:
        connection.execute(text("LOCK TABLE jobkit_jobs IN EXCLUSIVE MODE"))
        wait_for_health(environment, "o progress")
        locked_at = environment.app_state.now()
        wait_until(lambda: environment.app_state.now() > locked_at + 2)
    environment.wait_for_state(job, "finished")
    assert len({event.pid for event in environment.get_events("ran")}) == 1
    assert "Killing" not in supervisor.log


def test_killed_worker_and_the_workers_of_a_killed_supervisor_are_recorded(database_environment):
    environment = database_environment
    BarrierJob.perform_later()
    supervisor = environment.start_worker("--queues", "default")
    os.kill(first_pid := environment.wait_for_event("start").pid, signal.SIGKILL)
    second_pid = environment.wait_for_event("start", times=2).pid
    supervisor.kill()
    successor = environment.start_worker()
    second, first = wait_for_lost_workers(environment, 2)
    assert (first.pid, first.reason, first.job_count) == (first_pid, "it died with SIGKILL", 1)
    assert (second.pid, second.job_count, second.queues) == (second_pid, 1, ("default",))
    environment.release_barrier()
    successor.stop()
    wait_for_lost_workers(environment, 2)
