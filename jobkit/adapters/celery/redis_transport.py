"""kombu's Redis transport with an atomic pop, and a publisher that makes one call per queue."""

# mypy: disable-error-code="no-untyped-call, assignment"

import os
import time
from base64 import b64encode
from collections.abc import Sequence
from itertools import batched
from queue import Empty
from typing import Any

import msgspec
from kombu.transport import TRANSPORT_ALIASES, redis
from kombu.utils.json import loads

from jobkit.adapters.broker.adapter import QUEUES_KEY
from jobkit.adapters.broker.wakeups import WAKE_WORKERS_LUA, get_wakeup_key

#: The URL scheme that selects this transport.
SCHEME = "jobkit-redis"
TRANSPORT_ALIASES[SCHEME] = f"{__name__}:Transport"

_MAX_PUSH_COUNT = 1000

# KEYS: the list, its wake-up list, the set of queues. ARGV: the queue's name, then the messages.
_PUSH_SCRIPT = f"""{WAKE_WORKERS_LUA}
redis.call("LPUSH", KEYS[1], unpack(ARGV, 2))
redis.call("SADD", KEYS[3], ARGV[1])
wake_workers(KEYS[2], #ARGV - 1)
"""

# KEYS: kombu's unacked hash and index, then the lists. ARGV: the time, then each list's queue.
_POP_SCRIPT = """
for index = 3, #KEYS do
    local message, queue = redis.call("RPOP", KEYS[index]), ARGV[index - 1]
    if message then
        local tag = string.match(message, '"delivery_tag": ?"([^"]+)"')
        if tag then
            redis.call("HSET", KEYS[1], tag, "[" .. message .. ',"",' .. cjson.encode(queue) .. "]")
            redis.call("ZADD", KEYS[2], ARGV[1], tag)
        end
        return {queue, message}
    end
end
"""


class Channel(redis.Channel):
    """Alternates between `_POP_SCRIPT` and, when that finds nothing, a wait for a wake-up."""

    _is_idle = False
    _pending_command = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._no_ack_queues: set[str] = set()
        super().__init__(*args, **kwargs)

    def basic_consume(self, queue: str, no_ack: bool, *args: Any, **kwargs: Any) -> Any:
        if no_ack:
            self._no_ack_queues.add(queue)
        return super().basic_consume(queue, no_ack, *args, **kwargs)

    def _brpop_start(self, timeout: float | None = None) -> None:
        queues = self._queue_cycle.consume(len(self.active_queues))
        if not queues or self._no_ack_queues.intersection(queues):  # Replies to `celery inspect`.
            self._pending_command = ""
            super()._brpop_start(timeout)
            return
        if self._is_idle:
            self._pending_command = "BRPOP"
            arguments = [*map(get_wakeup_key, queues), timeout or self.brpop_timeout]
        else:
            self._pending_command = "EVAL"
            lists = [self._q_for_pri(q, level) for level in self.priority_steps for q in queues]
            keys = [self.unacked_key, self.unacked_index_key, *lists]
            arguments = [_POP_SCRIPT, len(keys), *keys, time.time()]
            arguments += queues * len(self.priority_steps)
        self._in_poll, self._brpop_sent_at = self.client.connection, time.monotonic()
        self.client.connection.send_command(self._pending_command, *arguments)

    def _brpop_read(self, **options: Any) -> Any:
        if not (command := self._pending_command):
            return super()._brpop_read(**options)
        try:
            reply = self.client.parse_response(self.client.connection, command, **options)
        except self.connection_errors:
            self.client.connection.disconnect()
            raise
        finally:
            self._in_poll = None
            self._flush_brpop_reauth()
        self._is_idle = command == "EVAL" and not reply
        if command != "EVAL" or not reply:
            raise Empty
        queue, message = reply[0].decode(), loads(reply[1])
        self._queue_cycle.rotate(queue)
        self.connection._deliver(message, queue)
        return True

    def _do_restore_message(
        self, payload: Any, exchange: str, queue: str, pipe: Any, leftmost: bool = False
    ) -> None:
        super()._do_restore_message(payload, exchange, queue, pipe, leftmost)
        pipe.eval(f"{WAKE_WORKERS_LUA} wake_workers(KEYS[1], 1)", 1, get_wakeup_key(queue))


class Transport(redis.Transport):
    Channel = Channel


class RedisPublisher:
    """Writes messages of Celery's protocol 2. `send_task` takes several times as long."""

    def __init__(self, connection: Any) -> None:
        self._channel = channel = connection.default_channel
        # redis-py's pool is thread-safe, and detects a fork.
        self._push = channel.Client(connection_pool=channel.pool).register_script(_PUSH_SCRIPT)

    def push_messages(self, queue: str, level: int, messages: Sequence[bytes]) -> None:
        keys = (self._channel._q_for_pri(queue, level), get_wakeup_key(queue), QUEUES_KEY)
        for chunk in batched(messages, _MAX_PUSH_COUNT, strict=False):
            self._push(keys, (queue, *chunk))

    def close(self) -> None:
        self._channel.pool.disconnect()


def encode_message(queue: str, level: int, args: object, headers: dict[str, Any]) -> bytes:
    return msgspec.json.encode(
        {
            "body": b64encode(msgspec.json.encode((args, {}, None))).decode(),
            "content-encoding": "utf-8",
            "content-type": "application/json",
            "headers": headers,
            "properties": {
                "body_encoding": "base64",
                "correlation_id": headers["id"],
                "delivery_info": {"exchange": "", "routing_key": queue},
                "delivery_mode": 2,
                "delivery_tag": os.urandom(16).hex(),
                "priority": level,
            },
        }
    )
