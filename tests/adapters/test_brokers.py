"""The Celery and RQ adapters beyond the contract, with a real Redis and real workers."""

import json
import os
import signal
import sys
import time

import pytest
from celery import Celery
from redis import Redis as RedisClient
from rq.serializers import JSONSerializer
from sqlalchemy import text

from jobkit import CeleryAdapter, EnqueueError
from jobkit.adapters.rq.queue import Queue
from tests.sample import Account, db, kit
from tests.sample.broker_jobs import (
    LoginJob,
    MetadataJob,
    OnCeleryJob,
    PriorityRetryJob,
    SlowStatementJob,
    SubprocessBarrierJob,
    TimeoutRetryJob,
)
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.sample.jobs.faulty import PoisonJob
from tests.support.environment import WorkerProcess
from tests.support.servers import Redis
from tests.support.waiting import wait_until

SECRET = "hunter2-marker"
LEASE_DURATION = 2


@pytest.fixture
def broker():
    with Redis(durable=False) as server:
        yield server


@pytest.fixture(params=["celery", "rq"])
def adapter_name(request):
    return request.param


@pytest.fixture
def environment(make_environment, adapter_name, broker):
    return make_environment(
        JOBKIT_QUEUE_ADAPTER=adapter_name,
        JOBKIT_BROKER_URL=broker.url,
        JOBKIT_ALIVE_THRESHOLD=LEASE_DURATION,
    )


def build_native_command(adapter_name, broker, celery_pool):
    if adapter_name == "celery":
        options = [f"--pool={celery_pool}", "--without-mingle"]
        return ["celery", "--app=jobkit.adapters.celery", "worker", *options]
    options = ["--worker-class=jobkit.adapters.rq.Worker", f"--url={broker.url}"]
    return ["rq.cli", "worker", *options, "*"]


def start_native_worker(environment, *command, **env):
    log = environment.directory / "native.log"
    environment.workers.append(
        WorkerProcess([sys.executable, "-m", *command], environment.build_process_env(**env), log)
    )
    return environment.workers[-1]


def test_failure_is_stored_with_masked_arguments_and_can_be_retried(environment):
    login, timed_out = LoginJob.perform_later("ann", SECRET), TimeoutRetryJob.perform_later()
    output = environment.drain("--log-format=json", "--log-level=debug")

    adapter = environment.app_state.adapter
    failures = adapter.failures()
    summary, *traceback = failures[login.job_id].splitlines()
    assert summary == (
        f"tests.sample.broker_jobs.LoginJob(user='ann', password=[FILTERED]) "
        f"(Job ID: {login.job_id}) failed: ValueError: [FILTERED] is wrong"
    )
    assert any("broker_jobs.py" in line for line in traceback)
    assert "JobTimeout" in failures[timed_out.job_id]
    assert environment.get_event_keys("start") == ["overrun"] * 2
    assert SECRET not in output + str(failures)
    logged = [json.loads(line) for line in output.splitlines()]
    assert any("password=[FILTERED]" in line["message"] for line in logged)

    assert not adapter.retry("no such job")
    assert adapter.retry(login.job_id)
    assert list(adapter.failures()) == [timed_out.job_id]
    environment.drain()
    assert environment.get_event_keys() == ["ann"] * 4
    assert login.job_id in adapter.failures()


def test_manual_retry_gets_the_metadata_of_the_failed_run(environment):
    job = MetadataJob.perform_later()
    environment.drain()
    assert environment.app_state.adapter.retry(job.job_id)
    environment.drain()
    assert environment.get_event_keys() == [0, 1]


def test_job_reruns_after_worker_process_group_is_killed(environment):
    BarrierJob.perform_later()
    EventJob.set(wait=LEASE_DURATION).perform_later("delayed")
    first = environment.start_worker()
    environment.wait_for_event("start")
    first.kill()

    environment.release_barrier()
    environment.start_worker()
    environment.wait_for_event("end")
    environment.wait_for_event("ran", "delayed")
    assert len(environment.get_events("start")) == 2


def test_delay_and_run_longer_than_lease_execute_once_during_shutdown(environment):
    busy = environment.start_worker()
    BarrierJob.perform_later()
    environment.wait_for_event("start")
    idle = environment.start_worker("--processes=2")
    busy.send_signal(signal.SIGTERM)
    due_at = time.time() + 3 * LEASE_DURATION
    EventJob.set(wait=3 * LEASE_DURATION).perform_later("delayed")

    assert environment.wait_for_event("ran").at >= due_at
    environment.release_barrier()
    assert busy.wait() == 0
    EventJob.perform_later("last")
    environment.wait_for_event("ran", "last")
    idle.stop()
    assert environment.get_event_keys() == ["delayed", "last"]
    assert len(environment.get_events("start")) == len(environment.get_events("end")) == 1
    assert "died" not in idle.log


def test_job_that_kills_its_process_fails_at_crash_limit(environment):
    environment.configure(JOBKIT_ALIVE_THRESHOLD=0.5)
    poison = PoisonJob.perform_later()
    worker = environment.start_worker("--processes=2")

    wait_until(lambda: "The job has failed." in worker.log, 90, lambda: worker.log)
    assert "WorkerCrashed" in wait_until(environment.app_state.adapter.failures)[poison.job_id]
    EventJob.perform_later("unrelated")
    environment.wait_for_event("ran", "unrelated")
    assert len(environment.get_events("start")) == 5


def test_worker_survives_broker_restart_and_claims_only_its_queues(environment, broker):
    EventJob.perform_later("before")
    worker = environment.start_worker("--queues=default,mail*")
    environment.wait_for_event("ran", "before")
    broker.stop()
    with pytest.raises(EnqueueError):
        EventJob.perform_later("refused")
    broker.start()

    EventJob.set(queue="reports").perform_later("unserved")
    EventJob.set(queue="mailers").perform_later("served")
    environment.wait_for_event("ran", "served")
    worker.stop()
    assert environment.get_event_keys() == ["before", "served"]


def test_job_finishing_during_broker_outage_does_not_stop_worker(environment, broker):
    BarrierJob.perform_later()
    worker = environment.start_worker()
    environment.wait_for_event("start")
    broker.stop()
    environment.release_barrier()
    environment.wait_for_event("end")
    broker.start()
    EventJob.perform_later("after")
    environment.wait_for_event("ran", "after", timeout=60)
    worker.stop()


def test_native_worker_command_runs_jobs(environment, adapter_name, broker):
    EventJob.set(queue="mailers", wait=0.1).perform_later("native")
    LoginJob.perform_later("ann", SECRET)
    command = build_native_command(adapter_name, broker, celery_pool="solo")
    worker = start_native_worker(environment, *command, FLASK_APP="tests.sample")

    environment.wait_for_event("ran", "native")
    worker.wait_for_log("password=[FILTERED]")
    assert SECRET not in worker.log


def test_recurring_jobs_fail_startup_unless_solid_schedules_them(environment):
    schedule = "tick: {class: tests.sample.jobs.basic.EventJob, schedule: every second}"
    (environment.directory / "recurring.yml").write_text(schedule)
    error_output = environment.run_cli("work", status=1)
    assert "recurring.yml" in error_output
    assert "jobkit work --adapter solid" in error_output

    environment.start_worker("--adapter=solid", ready=False)
    broker_worker = environment.start_worker("--skip-recurring")
    assert environment.wait_for_event("ran").pid in [
        child.pid for child in broker_worker.get_children()
    ]


@pytest.mark.parametrize("adapter_name", ["rq"])
def test_retry_with_priority_fails_on_rq_and_metadata_is_json(environment, broker):
    job = PriorityRetryJob.perform_later()
    environment.drain()
    assert (
        "needs a priority, which the rq adapter"
        in environment.app_state.adapter.failures()[job.job_id]
    )
    with RedisClient.from_url(broker.url) as redis:
        [key] = redis.keys("rq:job:*")
        assert job.job_id in json.loads(redis.hget(key, "meta"))["payload"]


def test_mixed_adapters_run_and_each_worker_warns_about_the_other(make_environment, broker):
    environment = make_environment(
        JOBKIT_BROKER_URL=broker.url, JOBKIT_IMPORTS=["tests.sample.broker_jobs"]
    )
    OnCeleryJob.perform_later("celery")
    on_solid = EventJob.perform_later("solid")

    warning = (
        "does not run OnCeleryJob, whose adapter is celery. Run `jobkit work --adapter celery`"
    )
    assert warning in environment.drain()
    assert kit.find(on_solid.job_id).state == "finished"
    assert environment.get_event_keys() == ["solid"]
    assert "Run `jobkit work --adapter solid`" in environment.drain("--adapter=celery")
    assert environment.get_event_keys() == ["solid", "celery"]


def test_shared_celery_app_keeps_its_settings_and_runs_jobs_and_tasks(make_environment, broker):
    celery = Celery(broker=broker.url, set_as_current=False)
    environment = make_environment()
    environment.app.config["JOBKIT_QUEUE_ADAPTER"] = CeleryAdapter(celery)
    kit.close()
    EventJob.set(queue="mailers").perform_later("job")
    celery.send_task("own")
    assert not celery.conf.task_acks_late

    command = [
        "--app=tests.sample.shared_celery:celery",
        "worker",
        "--concurrency=1",
        "--without-mingle",
    ]
    native = start_native_worker(environment, "celery", *command, BROKER=broker.url)
    environment.wait_for_event("ran", times=2)
    assert sorted(environment.get_event_keys()) == ["job", "own task"]
    native.stop()

    EventJob.perform_later("under jobkit work")
    assert (
        environment.start_worker(
            "--drain", app="tests.sample.shared_celery", BROKER=broker.url
        ).wait()
        == 0
    )
    assert environment.get_event_keys()[-1] == "under jobkit work"


def test_sigterm_to_every_process_lets_job_finish(environment):
    """As systemd sends it, by default."""
    BarrierJob.perform_later()
    worker = environment.start_worker()
    job_pid = environment.wait_for_event("start").pid
    os.kill(job_pid, signal.SIGTERM)
    worker.send_signal(signal.SIGTERM)
    environment.release_barrier()
    assert worker.wait() == 0
    assert environment.get_event_keys("end") == ["barrier"]
    assert environment.app_state.adapter.failures() == {}


def test_ctrl_c_does_not_reach_subprocess(environment):
    SubprocessBarrierJob.perform_later()
    worker = environment.start_worker()
    environment.wait_for_event("start")
    worker.signal_group(signal.SIGINT)
    environment.release_barrier()
    worker.wait()
    assert environment.get_event_keys("end") == [0]


def test_job_runs_again_after_forced_shutdown(environment):
    BarrierJob.perform_later()
    worker = environment.start_worker()
    environment.wait_for_event("start")

    def send_interrupt():
        worker.send_signal(signal.SIGINT)
        return worker.process.poll() is not None

    wait_until(send_interrupt, 30, environment.read_logs, interval=0.6)
    environment.release_barrier()
    environment.start_worker()
    environment.wait_for_event("end")
    assert environment.app_state.adapter.failures() == {}


@pytest.mark.parametrize("command", ["work", "drain", "native"])
def test_worker_relays_job_committed_during_broker_outage(
    environment, adapter_name, broker, command
):
    broker.stop()
    db.session.add(Account())
    EventJob.perform_later("committed")
    db.session.commit()
    broker.start()

    if command == "drain":
        environment.drain()
    elif command == "work":
        environment.start_worker()
    else:
        native_command = build_native_command(adapter_name, broker, celery_pool="threads")
        start_native_worker(environment, *native_command, FLASK_APP="tests.sample")
    environment.wait_for_event("ran", "committed")


def test_timeout_cancels_running_statement(make_environment, broker):
    environment = make_environment(
        "postgresql", JOBKIT_QUEUE_ADAPTER="rq", JOBKIT_BROKER_URL=broker.url
    )
    job = SlowStatementJob.set(timeout=1).perform_later()
    environment.drain()
    assert "JobTimeout" in environment.app_state.adapter.failures()[job.job_id]
    query = text("SELECT wait_event FROM pg_stat_activity WHERE datname = current_database()")
    assert "PgSleep" not in db.session.scalars(query).all()


def test_job_survives_crash_right_after_its_pop(environment, adapter_name, broker):
    """The pop's reply never reaches the worker, as when Redis or the worker crashes then."""
    EventJob.perform_later("popped")
    adapter = environment.app_state.adapter
    if adapter_name == "rq":
        queues = [adapter.get_queue("default"), adapter.get_queue("other")]
        assert Queue.dequeue_any(queues, None, adapter.redis, serializer=JSONSerializer)
    else:
        connection = adapter.celery.connection_for_read()
        channel = connection.default_channel
        channel.basic_consume("default", False, print, "consumer")
        connection.transport.cycle.on_poll_start()
        wait_until(lambda: not channel.queue_declare("default").message_count)
        channel.client.connection.disconnect()

    environment.start_worker()
    environment.wait_for_event("ran", "popped")
