"""Publishing to RabbitMQ, so that a message is either confirmed or an error."""

import math
import time
from collections.abc import Callable
from typing import Any

from amqp.exceptions import NotFound
from celery.app.amqp import Queues
from kombu.entity import Exchange, Queue
from kombu.messaging import Producer

from jobkit.adapters.broker.adapter import CONNECT_TIMEOUT, READ_TIMEOUT
from jobkit.core.app_state import AppState

# Delay queues have a TTL of 2**exponent milliseconds: from 128 ms to 12 days.
_MIN_DELAY_EXPONENT, _MAX_DELAY_EXPONENT = 7, 30


class AnyTypeQueue(Queue):
    """Uses an existing queue as it is. RabbitMQ rejects a declaration with other arguments."""

    def declare(self, nowait: bool = False, channel: Any = None) -> Any:
        try:
            # NotFound closes the channel, which would requeue its unacknowledged messages.
            with (channel or self.channel).connection.channel() as temporary_channel:
                return self.queue_declare(passive=True, channel=temporary_channel).queue  # type: ignore[no-untyped-call]
        except NotFound:
            return super().declare(nowait, channel)  # type: ignore[no-untyped-call]


class AnyTypeQueues(Queues):  # type: ignore[misc]
    def new_missing(self, name: str) -> Queue:
        return build_queue(name)


def build_queue(name: str) -> Queue:
    return AnyTypeQueue(name, Exchange(name), name)  # type: ignore[no-untyped-call]


def build_expiring_queue(name: str, ttl: float, arguments: dict[str, object]) -> Queue:
    """Return a queue that moves each message, after `ttl` seconds, to its routing key's queue."""
    dead_letter_arguments = {"x-message-ttl": round(ttl * 1000), "x-dead-letter-exchange": ""}
    exchange = Exchange(name, "fanout", auto_delete=True)
    return Queue(name, exchange, queue_arguments=dead_letter_arguments | arguments)


def build_delay_queue(app_state: AppState, delay: float) -> Queue:
    """Return the queue with the longest TTL within `delay`. A worker republishes for the rest."""
    exponent = min(max(int(math.log2(delay * 1000)), _MIN_DELAY_EXPONENT), _MAX_DELAY_EXPONENT)
    name = app_state.queue_names[f"jobkit.delay.{2**exponent}ms"]
    return build_expiring_queue(
        name,
        2**exponent / 1000,
        {
            # Only with these three is a message kept until its target queue has confirmed it.
            "x-queue-type": "quorum",
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        },
    )


def publish_confirmed(connection: Any, publish: Callable[..., object]) -> None:
    """Call `publish` with a producer and publish options, and once more after a quick failure.

    The second attempt has a new connection, which declares a deleted queue again.
    """
    started_at = time.monotonic()
    try:
        _publish_once(connection, publish)
    except Exception:
        if time.monotonic() - started_at >= CONNECT_TIMEOUT:
            raise
        _publish_once(connection, publish)


def _publish_once(connection: Any, publish: Callable[..., object]) -> None:
    try:
        is_new_connection = not connection.connected
        producer = Producer(connection.default_channel, auto_declare=False)
        if is_new_connection:
            # Under a resource alarm, RabbitMQ stores a message after its publish has timed out.
            # This unroutable message takes that timeout in place of a job.
            producer.publish(b"", timeout=READ_TIMEOUT)
        publish(producer, mandatory=True, retry=False, timeout=READ_TIMEOUT)
    except BaseException:
        connection.collect()  # A late confirmation would be taken for the next message's.
        raise
