"""Enqueues jobs in Celery, and stores, lists and retries failed jobs."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from amqp.exceptions import AMQPError, MessageNacked
from celery import Celery
from flask import Flask
from kombu.entity import Queue
from kombu.exceptions import KombuError
from kombu.messaging import Producer
from redis import RedisError

from jobkit.adapters.broker import bootstrap
from jobkit.adapters.broker.adapter import (
    QUEUES_KEY,
    BrokerAdapter,
    decode_payload,
)
from jobkit.adapters.broker.worker_plan import WorkerPlan
from jobkit.adapters.celery import rabbitmq
from jobkit.adapters.celery.bootsteps import ConsumeMatchingQueues, PrepareProcesses
from jobkit.adapters.celery.connections import ConnectionPool
from jobkit.adapters.celery.pool import TaskPool
from jobkit.adapters.celery.rabbitmq_steps import RenewDeliveries
from jobkit.adapters.celery.redis_steps import CacheConnectionParams, RenewVisibilityTimeout
from jobkit.adapters.celery.redis_transport import RedisPublisher, encode_message
from jobkit.adapters.celery.settings import create_celery_app, get_priority_level
from jobkit.adapters.celery.task import TASK_NAME, PerformTask
from jobkit.adapters.celery.worker import run_worker
from jobkit.core.adapter import Feature
from jobkit.errors import ConfigurationError
from jobkit.payload import Payload, to_json
from jobkit.utils.ids import generate_id

# A worker keeps a message with an ETA in memory, and unacknowledged, until it is due.
MAX_ETA_DELAY = 600
_CONSUMER_STEPS = {
    ConsumeMatchingQueues,
    PrepareProcesses,
    RenewDeliveries,
    RenewVisibilityTimeout,
    CacheConnectionParams,
}
_PUBLISH_RETRY_POLICY = {"max_retries": 1, "interval_start": 0, "interval_step": 0}


class CeleryAdapter(BrokerAdapter):
    """Jobs go to Celery as JSON, through the broker of `JOBKIT_BROKER_URL`.

    Given `celery_app`, it adds one task to that app and uses its broker and workers. Under
    Celery's own command, jobs then run in `flask_app`, or else in the app that `flask` would find.
    """

    name = "celery"
    broker_errors = (KombuError, AMQPError, MessageNacked, RedisError, OSError)

    def __init__(self, celery_app: Celery | None = None, flask_app: Flask | None = None) -> None:
        self._existing_app = celery_app
        if celery_app:
            _add_task(celery_app, lambda: bootstrap.load_app_state(flask_app).adapter_named(self))

    @cached_property
    def celery(self) -> Celery:
        if self._existing_app:
            return self._existing_app
        app = create_celery_app(self.broker_url, self.app_state.settings.alive_threshold)
        _add_task(app, lambda: self)
        return app

    @property
    def broker_url(self) -> str:
        if self._existing_app is None:
            return super().broker_url
        if not (url := self._existing_app.conf.broker_write_url):
            raise ConfigurationError("The Celery app has no broker. Set its broker_url.")
        return url if isinstance(url, str) else url[0]

    @cached_property
    def features(self) -> frozenset[Feature]:  # type: ignore[override]
        """Priority levels are configured per Celery app, and per queue on RabbitMQ."""
        has_levels = self._existing_app is None and self.is_redis
        return BrokerAdapter.features | {"priorities"} if has_levels else BrokerAdapter.features

    @property
    def outbox_name(self) -> str:
        return f"celery:{self._existing_app.main}" if self._existing_app else self.name

    @property
    def is_redis(self) -> bool:
        return self._driver_type == "redis"

    @property
    def is_rabbitmq(self) -> bool:
        return self._driver_type == "amqp"

    def enqueue(self, payloads: Sequence[Payload], crash_count: int = 0) -> None:
        if self.is_redis and not self._existing_app:
            self._push_to_redis(payloads, crash_count)
            return
        self._register_queues(payloads)
        self.publish(partial(self._send_task, payload, crash_count) for payload in payloads)

    def check(self) -> None:
        _ = self._driver_type

    def get_queue(self, name: str) -> Queue:
        """Return the Celery app's definition of a queue, which is added if it has none."""
        queue: Queue = self.celery.amqp.queues[name]
        return queue

    def publish(self, publishers: Iterable[Callable[..., object]]) -> None:
        """Call each of `publishers` with a producer and the options for its `publish` method."""
        with self.wrap_broker_errors(), self._pool.acquire() as connection:
            if self.is_rabbitmq:
                for publisher in publishers:
                    rabbitmq.publish_confirmed(connection, publisher)
            else:
                producer = Producer(connection, auto_declare=False)
                for publisher in publishers:
                    publisher(producer, retry=True, retry_policy=_PUBLISH_RETRY_POLICY)

    def store_failure(self, payload: Payload, reason: str) -> None:
        """Celery does not keep failed tasks, so publish to a queue that has no consumer."""
        body, queue = {"payload": to_json(payload), "reason": reason}, self._failed_queue
        publisher = partial(
            Producer.publish, body=body, serializer="json", routing_key=queue.name, declare=[queue]
        )
        self.publish([publisher])

    def failures(self) -> dict[str, str]:
        with self._read_failed_messages() as messages:
            return {payload.job_id: message.payload["reason"] for payload, message in messages}

    def retry(self, job_id: str) -> bool:
        with self._read_failed_messages() as messages:
            for payload, message in messages:
                if payload.job_id == job_id:
                    self.enqueue([payload])
                    message.ack()
                    return True
        return False

    def close(self) -> None:
        super().close()
        if pool := vars(self).get("_pool"):
            pool.close()
        if publisher := vars(self).get("_redis_publisher"):
            publisher.close()

    @cached_property
    def _pool(self) -> ConnectionPool:
        return ConnectionPool(self.celery)

    @cached_property
    def _queue_registered_at(self) -> dict[str, float]:
        return {}

    @cached_property
    def _driver_type(self) -> str:
        """Raises `ConfigurationError` if the broker URL is unusable. Opens no connection."""
        try:
            connection = self._pool.create_connection()
            driver_type: str = connection.transport.driver_type
        except (KeyError, TypeError, ValueError) as error:
            raise ConfigurationError(
                f"Celery rejects the broker URL {self.broker_label} ({type(error).__name__}). "
                "Write it as redis://host:6379/0 or amqp://user:password@host:5672//."
            ) from None
        if (
            self.broker_url.startswith("sentinel://")
            and "master_name" not in connection.transport_options
        ):
            raise ConfigurationError(
                "A sentinel:// URL needs master_name in the Celery app's broker_transport_options."
            )
        return driver_type

    @cached_property
    def _redis_publisher(self) -> RedisPublisher:
        return RedisPublisher(self._pool.create_connection())

    def _push_to_redis(self, payloads: Sequence[Payload], crash_count: int) -> None:
        now = self.app_state.now()
        messages = defaultdict[tuple[str, int], list[bytes]](list)
        for payload in payloads:
            headers = {"task": TASK_NAME, "id": generate_id(), **_build_display_headers(payload)}
            if (delay := (payload.scheduled_at or now) - now) > 0:
                headers["eta"] = _get_eta(now, delay).isoformat()
            route = payload.queue, get_priority_level(payload.priority)
            messages[route].append(encode_message(*route, (to_json(payload), crash_count), headers))
        with self.wrap_broker_errors():
            for route, route_messages in messages.items():
                self._redis_publisher.push_messages(*route, route_messages)

    def _send_task(
        self, payload: Payload, crash_count: int, producer: Producer, **options: Any
    ) -> None:
        now = self.app_state.now()
        options["queue"] = payload.queue
        if (delay := (payload.scheduled_at or now) - now) > 0:
            options |= self._build_delay_options(payload.queue, now, delay)
        self.celery.send_task(
            TASK_NAME,
            (to_json(payload), crash_count),
            task_id=generate_id(),
            **_build_display_headers(payload),
            producer=producer,
            add_to_parent=False,
            **options,
        )

    def _build_delay_options(self, queue_name: str, now: float, delay: float) -> dict[str, Any]:
        if self._existing_app:
            return {"eta": _get_eta(now, delay)}
        # With a per-consumer prefetch limit, a few messages with an ETA would block their queue.
        delay_queue = rabbitmq.build_delay_queue(self.app_state, delay)
        queues = [self.get_queue(queue_name), delay_queue]
        return {"queue": delay_queue, "routing_key": queue_name, "declare": queues}

    @property
    def _failed_queue(self) -> Queue:
        name = self.app_state.queue_names["jobkit.failed"]
        return rabbitmq.build_queue(name) if self.is_rabbitmq else Queue(name, routing_key=name)

    @contextmanager
    def _read_failed_messages(self) -> Iterator[Iterator[tuple[Payload, Any]]]:
        """Use a separate connection: closing it requeues the unacknowledged messages."""
        with self.wrap_broker_errors(), self._pool.create_connection() as connection:
            queue: Any = self._failed_queue.bind(connection.default_channel)
            queue.declare()
            messages = iter(partial(queue.get, accept=["application/json"]), None)
            yield ((decode_payload(message.payload["payload"]), message) for message in messages)

    def _register_queues(self, payloads: Sequence[Payload]) -> None:
        """Add queues to `QUEUES_KEY`, once a second in case Redis has lost its data."""
        now = time.monotonic()
        names = {p.queue for p in payloads if now - self._queue_registered_at.get(p.queue, -1) >= 1}
        if names and self.is_redis:
            with self.wrap_broker_errors(), self._acquire_redis_client() as redis:
                redis.sadd(QUEUES_KEY, *names)
            self._queue_registered_at.update(dict.fromkeys(names, now))

    def _list_used_queues(self) -> list[str]:
        if not self.is_redis:
            return []
        with self._acquire_redis_client() as redis:
            return [name.decode() for name in redis.smembers(QUEUES_KEY)]

    @contextmanager
    def _acquire_redis_client(self) -> Iterator[Any]:
        with (
            self._pool.acquire() as connection,
            connection.default_channel.conn_or_acquire() as client,
        ):
            yield client

    def _ping(self) -> None:
        with self._pool.create_connection() as connection:
            _ = connection.default_channel

    def _run_worker(self, plan: WorkerPlan) -> int:
        return run_worker(self, plan, "prefork" if self._existing_app else TaskPool)


def _build_display_headers(payload: Payload) -> dict[str, str]:
    """What logs, events and monitors show instead of the task's name and arguments."""
    return {"shadow": payload.job_class, "argsrepr": f"(Job ID: {payload.job_id})"}


def _get_eta(now: float, delay: float) -> datetime:
    return datetime.fromtimestamp(now + min(delay, MAX_ETA_DELAY), UTC)


def _add_task(app: Celery, find_adapter: Callable[[], Any]) -> None:
    task_class = type("PerformTask", (PerformTask,), {})  # Celery binds a task's class to one app.
    app.register_task(task_class(find_adapter))
    app.steps["consumer"] |= _CONSUMER_STEPS
