"""The Celery adapter on a real RabbitMQ: timeouts, deleted queues, alarms and quorum queues."""

import os
import signal
import time

import pytest
from kombu import Connection

from jobkit import EnqueueError
from tests.sample.jobs.basic import BarrierJob, EventJob, FailingJob
from tests.support.servers import RabbitMQ
from tests.support.waiting import wait_until

CONSUMER_TIMEOUT = 4


@pytest.fixture(scope="module")
def server():
    """A server of its own, because these tests change settings of the whole node."""
    with RabbitMQ(f"consumer_timeout = {CONSUMER_TIMEOUT * 1000}") as server:
        server.run_control_command(
            "eval", "application:set_env(rabbit, channel_tick_interval, 250)."
        )
        yield server


@pytest.fixture
def broker_url(server):
    return server.create_virtual_host()


@pytest.fixture
def environment(make_environment, broker_url):
    return make_environment(JOBKIT_QUEUE_ADAPTER="celery", JOBKIT_BROKER_URL=broker_url)


@pytest.fixture
def channel(broker_url):
    with Connection(broker_url) as connection:
        yield connection.default_channel


def count_messages(channel):
    return channel.queue_declare("default", passive=True).message_count


def outlast_consumer_timeout(environment):
    """Wait for a delayed job, on a queue of its own, that is due well after the timeout."""
    EventJob.set(queue="clock", wait=CONSUMER_TIMEOUT + 2).perform_later("clock")
    environment.wait_for_event("ran", "clock")


def test_job_longer_than_consumer_timeout_runs_once_even_in_shutdown(environment, channel):
    stopping_worker = environment.start_worker("--queues=default")
    BarrierJob.perform_later("in shutdown")
    environment.wait_for_event("start", "in shutdown")
    stopping_worker.send_signal(signal.SIGTERM)
    wait_until(lambda: not channel.queue_declare("default", passive=True).consumer_count)
    worker = environment.start_worker("--queues=default")
    BarrierJob.perform_later()
    for number in range(20):
        EventJob.perform_later(number)
    environment.start_worker("--queues=clock")

    outlast_consumer_timeout(environment)
    assert count_messages(channel) == 19  # One is prefetched.
    environment.release_barrier("in shutdown")
    assert stopping_worker.wait() == 0
    environment.release_barrier()
    environment.wait_for_event("ran", times=21)
    worker.stop()

    assert environment.get_event_keys("start") == ["in shutdown", "barrier"]
    assert environment.get_event_keys() == ["clock", *range(20)]
    assert count_messages(channel) == 0


@pytest.mark.parametrize("target", ["process", "worker"])
def test_renewed_job_runs_again_after_kill(environment, target):
    worker = environment.start_worker("--log-level=debug")
    BarrierJob.perform_later()
    job_pid = environment.wait_for_event("start").pid
    worker.wait_for_log("Renewed the delivery")
    os.kill(job_pid if target == "process" else worker.pid, signal.SIGKILL)
    environment.release_barrier()
    if target == "worker":
        environment.start_worker()
    environment.wait_for_event("start", times=2)


def test_enqueue_declares_deleted_queue_again(environment, channel):
    EventJob.perform_later("deleted")
    channel.queue_delete("default")
    for number in range(5):
        EventJob.perform_later(number)
    assert count_messages(channel) == 5


def test_worker_resumes_after_its_queue_is_deleted(environment, channel):
    environment.start_worker()
    channel.queue_delete("default")
    EventJob.perform_later()
    environment.wait_for_event("ran")


def test_enqueue_into_full_queue_raises(environment, channel):
    arguments = {"x-max-length": 1, "x-overflow": "reject-publish"}
    channel.queue_declare("default", durable=True, auto_delete=False, arguments=arguments)
    EventJob.perform_later()
    with pytest.raises(EnqueueError, match="MessageNacked"):
        EventJob.perform_later()


def test_enqueue_times_out_under_memory_alarm(environment, server, channel):
    server.run_control_command("set_vm_memory_high_watermark", "0")
    try:
        with pytest.raises(EnqueueError, match="Timeout"):
            EventJob.perform_later("rejected")
    finally:
        server.run_control_command("set_vm_memory_high_watermark", "0.4")
    EventJob.perform_later("stored")
    assert count_messages(channel) == 1


def test_quorum_queues_carry_due_delayed_and_failed_jobs(environment, channel):
    for name in ("default", "jobkit.failed"):
        arguments = {"x-queue-type": "quorum"}
        channel.queue_declare(name, durable=True, auto_delete=False, arguments=arguments)
    for _ in range(10):  # More than the prefetch limit.
        EventJob.set(wait=3600).perform_later("next hour")
    failed_job = FailingJob.perform_later("failed")
    environment.drain()
    assert list(environment.app_state.adapter.failures()) == [failed_job.job_id]

    environment.start_worker()
    due_at = time.time() + 0.7
    EventJob.set(wait=0.7).perform_later("delayed")
    assert environment.wait_for_event("ran", "delayed").at >= due_at
    assert environment.get_event_keys() == ["failed", "delayed"]
