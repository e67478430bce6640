"""The consumer bootsteps that apply on RabbitMQ."""

import time
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from amqp.exceptions import RecoverableConnectionError
from celery import bootsteps
from celery.worker import state
from celery.worker.consumer import Tasks
from kombu.common import QoS
from kombu.messaging import Producer

from jobkit.adapters.broker.adapter import READ_TIMEOUT, decode_payload
from jobkit.adapters.celery import rabbitmq
from jobkit.adapters.celery.task import RENEWED_HEADER, TASK_NAME
from jobkit.errors import EnqueueError
from jobkit.utils.ids import generate_id
from jobkit.utils.logging import logger

_POLL_INTERVAL = 0.5
_RENEWAL_INTERVAL = 2  # Short, because a client cannot read the server's consumer_timeout.
_LEASE_QUEUE_EXPIRY_MS = 3_600_000


class UsePerConsumerPrefetch(bootsteps.StartStopStep):  # type: ignore[misc]
    """Replaces Celery's channel-wide prefetch limit, which quorum queues reject."""

    requires = (Tasks,)

    def start(self, consumer: Any) -> None:
        channel = consumer.task_consumer.channel
        channel.basic_qos(0, 0, True)
        consumer.qos_global = False
        consumer.qos = QoS(consumer.task_consumer.qos, consumer.max_prefetch_count)
        consumer.qos.update()


class RenewDeliveries(bootsteps.StartStopStep):  # type: ignore[misc]
    """Keeps a long job within `consumer_timeout`, after which RabbitMQ would redeliver it.

    AMQP cannot extend a delivery. So the worker publishes a copy to its own lease queue, takes
    delivery of the copy, and acknowledges the original. If the worker dies, the copy expires and
    returns to the job's queue.
    """

    requires = (Tasks,)
    _timer: Any = None

    def start(self, consumer: Any) -> None:
        """Called again after each reconnect, with a new channel."""
        if consumer.connection.transport.driver_type != "amqp":
            return
        self._adapter = consumer.app.tasks[TASK_NAME].adapter
        self._lease_queue = rabbitmq.build_expiring_queue(
            self._adapter.app_state.queue_names[f"jobkit.lease.{generate_id()}"],
            READ_TIMEOUT,
            {"x-queue-type": "classic", "x-expires": _LEASE_QUEUE_EXPIRY_MS},
        )
        self._delivered_at = WeakKeyDictionary[Any, float]()
        self._is_paused = False
        self._timer = consumer.timer.call_repeatedly(_POLL_INTERVAL, self._poll, (consumer,))

    def stop(self, consumer: Any) -> None:
        if self._timer and state.should_stop is None:  # Jobs still run during a warm shutdown.
            self._timer.cancel()

    def _poll(self, consumer: Any) -> None:
        task_consumer, now = consumer.task_consumer, time.monotonic()
        is_consuming = not self._is_paused and state.should_stop is None
        if is_consuming and len(task_consumer.channel.callbacks) < len(task_consumer.queues):
            # Celery ignores some errors that cancel a consumer, such as a queue's deletion.
            raise RecoverableConnectionError("RabbitMQ has cancelled a consumer.")
        old_requests = [
            request
            for request in list(state.reserved_requests)
            if request.type == TASK_NAME
            and request.message.channel is task_consumer.channel
            and now - self._delivered_at.setdefault(request, now) >= _RENEWAL_INTERVAL
        ]
        # A renewed message no longer counts towards the prefetch limit, so enforce it here.
        is_full = len(state.reserved_requests) >= consumer.max_prefetch_count
        if is_full and old_requests:
            self._is_paused = True
            task_consumer.cancel()
        elif self._is_paused and not is_full and state.should_stop is None:
            self._is_paused = False
            task_consumer.consume()
        try:
            for request in old_requests:
                self._renew_delivery(request)
        except EnqueueError as error:
            logger.warning("Cannot renew the delivery of a job. %s", error)
            # The attempt blocked the event loop, which must now send its acknowledgements.
            self._delivered_at.update(dict.fromkeys(old_requests, time.monotonic() + 60))

    def _renew_delivery(self, request: Any) -> None:
        message, channel = request.message, request.message.channel
        self._adapter.publish([partial(self._publish_copy, request)])
        while copy := channel.basic_get(self._lease_queue.name):
            if copy.headers["id"] == request.id:
                channel.basic_ack(message.delivery_tag)
                message.delivery_tag = copy.delivery_tag
                self._delivered_at[request] = time.monotonic()
                logger.debug("Renewed the delivery of %s %s", request.name, request.argsrepr)
                return
            # A job whose process crashed was requeued here. This returns it to its own queue.
            channel.basic_reject(copy.delivery_tag, requeue=False)

    def _publish_copy(self, request: Any, producer: Producer, **options: Any) -> None:
        message = request.message
        headers = {name: v for name, v in message.headers.items() if not name.startswith("x-")}
        producer.publish(
            message.body,
            content_type=message.content_type,
            content_encoding=message.content_encoding,
            headers=headers | {RENEWED_HEADER: True},
            exchange=self._lease_queue.exchange,
            routing_key=decode_payload(request.args[0]).queue,
            delivery_mode="persistent",
            declare=[self._lease_queue],
            **options,
        )
