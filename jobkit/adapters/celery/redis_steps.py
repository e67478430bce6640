"""The consumer bootsteps that apply on Redis.

kombu has no public API for them, so pyproject.toml has an upper bound on its version.
"""

import threading
import time
from contextlib import suppress
from datetime import datetime
from functools import cache
from queue import Empty
from typing import Any

from celery import bootsteps
from celery.worker import state
from celery.worker.consumer import Tasks
from kombu.transport import redis

from jobkit.adapters.celery.task import TASK_NAME


class CacheConnectionParams(bootsteps.StartStopStep):  # type: ignore[misc]
    """Caches the Redis channel's connection parameters, which kombu clears on a disconnect.

    Acknowledging or requeuing a message would then raise AttributeError and stop the worker.
    """

    requires = (Tasks,)

    def start(self, consumer: Any) -> None:
        channel = consumer.task_consumer.channel
        if isinstance(channel, redis.Channel):
            channel._connparams = cache(channel._connparams)  # type: ignore[method-assign]
            channel._connparams(asynchronous=False)


class RenewVisibilityTimeout(bootsteps.StartStopStep):  # type: ignore[misc]
    """Prevents redelivery of the running and delayed messages of this worker, on Redis.

    It uses a thread, because the event loop stops during a warm shutdown and under `--pool solo`.
    """

    requires = (Tasks,)
    _channel: Any = None

    def start(self, consumer: Any) -> None:
        """Called again after each reconnect, with a new channel."""
        channel = consumer.task_consumer.channel
        if isinstance(channel, redis.Channel):
            is_first, self._channel = self._channel is None, channel
            if is_first:
                threading.Thread(
                    target=self._renew_loop, name="jobkit-heartbeat", daemon=True
                ).start()

    def stop(self, consumer: Any) -> None:
        """Requeue delayed jobs now, so that they do not wait for a long warm shutdown."""
        channel = self._channel
        if channel is None or state.should_stop is None:
            return
        with suppress(*channel.connection_errors):
            consumer.task_consumer.cancel()  # Requeues the result of a pending BRPOP.
            if channel._in_poll:
                with suppress(Empty):
                    channel._brpop_read()
            for message in list(channel.qos._delivered.values()):
                if _is_delayed_job(message):
                    message.requeue()

    def _renew_loop(self) -> None:
        while True:
            time.sleep(self._channel.visibility_timeout / 4)
            channel = self._channel
            if not channel.closed and (tags := list(channel.qos._delivered)):
                with suppress(*channel.connection_errors), channel.conn_or_acquire() as client:
                    now = dict.fromkeys(tags, time.time())
                    client.zadd(channel.unacked_index_key, now, xx=True)


def _is_delayed_job(message: Any) -> bool:
    if message.acknowledged or message.headers.get("task") != TASK_NAME:
        return False
    eta = message.headers.get("eta")
    return bool(eta) and datetime.fromisoformat(eta).timestamp() > time.time()
