"""RQ's queue with an atomic pop, so that a crash between the pop and the start loses no job."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from typing import Any

import rq
from redis import Redis
from redis.client import Pipeline
from redis.commands.core import Script
from rq.exceptions import DequeueTimeout

from jobkit.adapters.broker.adapter import QUEUES_KEY
from jobkit.adapters.broker.wakeups import WAKE_WORKERS_LUA, get_wakeup_key

# KEYS: the job, the queue, its wake-up list, RQ's and jobkit's sets of queues.
# ARGV: the job's id, the queue's name, then the job's fields and values.
_PUSH_SCRIPT = f"""{WAKE_WORKERS_LUA}
redis.call("HSET", KEYS[1], unpack(ARGV, 3))
redis.call("RPUSH", KEYS[2], ARGV[1])
redis.call("SADD", KEYS[4], KEYS[2])
redis.call("SADD", KEYS[5], ARGV[2])
wake_workers(KEYS[3], 1)
"""

# KEYS: each queue, followed by its claims. ARGV: the time.
_POP_SCRIPT = """
for index = 1, #KEYS, 2 do
    local job_id = redis.call("LPOP", KEYS[index])
    if job_id then
        redis.call("ZADD", KEYS[index + 1], ARGV[1], job_id)
        return {KEYS[index], job_id}
    end
end
"""

# KEYS: the queue and its claims. ARGV: the latest claim time, and the prefix of a job's key.
_RELEASE_SCRIPT = """
for _, job_id in ipairs(redis.call("ZRANGEBYSCORE", KEYS[2], 0, ARGV[1])) do
    if redis.call("HGET", ARGV[2] .. job_id, "status") == "queued" then
        redis.call("LPUSH", KEYS[1], job_id)
    end
    redis.call("ZREM", KEYS[2], job_id)
end
"""


class Queue(rq.Queue):
    @property
    def claims_key(self) -> str:
        """The ids of the jobs that are popped and not yet started, by the time of the pop."""
        return get_claims_key(self.key)

    def push_job(self, job: rq.job.Job, pipeline: Pipeline | None) -> None:
        """Do what `enqueue_job` does for a job with no dependencies, in one command."""
        job.enqueued_at = datetime.now(UTC)
        fields = job.to_dict() | {"status": "queued"}
        keys = (job.key, self.key, get_wakeup_key(self.key), self.redis_queues_keys, QUEUES_KEY)
        arguments = (job.id, self.name, *chain.from_iterable(fields.items()))
        self._push_script(keys, arguments, pipeline)

    def release_claims(self, claimed_before: float) -> None:
        prefix = self.job_class.redis_job_namespace_prefix
        self.connection.eval(_RELEASE_SCRIPT, 2, self.key, self.claims_key, claimed_before, prefix)

    @classmethod
    def dequeue_any(  # type: ignore[override]
        cls, queues: Iterable[rq.Queue], timeout: int | None, connection: Redis, **options: Any
    ) -> Any:
        queue_keys = [queue.key for queue in queues]
        keys = [key for queue_key in queue_keys for key in (queue_key, get_claims_key(queue_key))]
        while True:
            popped: Any = connection.eval(_POP_SCRIPT, len(keys), *keys, time.time())
            if popped:
                queue_key, job_id = map(bytes.decode, popped)
                if dequeued := cls._fetch_dequeued_job(connection, queue_key, job_id, **options):
                    return dequeued
            elif timeout is None:
                return None
            elif not connection.blpop(list(map(get_wakeup_key, queue_keys)), timeout):
                raise DequeueTimeout(timeout, queue_keys)

    @cached_property
    def _push_script(self) -> Script:
        return self.connection.register_script(_PUSH_SCRIPT)


def get_claims_key(queue_key: str) -> str:
    return f"jobkit:claims:{queue_key}"
