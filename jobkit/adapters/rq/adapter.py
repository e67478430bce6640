"""Enqueues jobs in RQ, and lists and retries failed jobs."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import cast

from redis import Redis, RedisError
from rq.serializers import JSONSerializer

from jobkit.adapters.broker.adapter import (
    CONNECT_TIMEOUT,
    QUEUES_KEY,
    READ_TIMEOUT,
    BrokerAdapter,
    JobFailed,
)
from jobkit.adapters.broker.worker_plan import WorkerPlan
from jobkit.adapters.rq.job import Job
from jobkit.adapters.rq.queue import Queue
from jobkit.errors import ConfigurationError
from jobkit.payload import Payload


class RQAdapter(BrokerAdapter):
    """Jobs go to RQ as JSON, in the Redis of `JOBKIT_BROKER_URL`."""

    name = "rq"
    title = "RQ"
    broker_errors = (RedisError,)

    def enqueue(self, payloads: Sequence[Payload]) -> None:
        now, keep_failed_for = self.app_state.now(), self.app_state.settings.keep_failed_for
        with self.wrap_broker_errors():
            pipeline = self.redis.pipeline()
            for payload in payloads:
                queue = self.get_queue(payload.queue)
                job = Job.from_payload(payload, queue, keep_failed_for)
                if payload.scheduled_at and payload.scheduled_at > now:
                    # RQ drops the fraction of a second, which would run the job early.
                    due_at = datetime.fromtimestamp(math.ceil(payload.scheduled_at), UTC)
                    pipeline.sadd(QUEUES_KEY, payload.queue)
                    queue.schedule_job(job, due_at, pipeline)
                else:
                    queue.push_job(job, pipeline if len(payloads) > 1 else None)
            pipeline.execute()

    def check(self) -> None:
        _ = self.redis

    def failures(self) -> dict[str, str]:
        with self.wrap_broker_errors():
            return {job.payload.job_id: _get_reason(job) for job in self._fetch_failed_jobs()}

    def retry(self, job_id: str) -> bool:
        with self.wrap_broker_errors():
            for job in self._fetch_failed_jobs():
                if job.payload.job_id == job_id:
                    job.requeue()
                    return True
        return False

    def close(self) -> None:
        super().close()
        if redis := vars(self).get("redis"):
            redis.close()

    @cached_property
    def redis(self) -> Redis:
        return self.create_client()

    def create_client(self) -> Redis:
        try:
            client = Redis.from_url(
                self.broker_url,
                socket_connect_timeout=CONNECT_TIMEOUT,
                socket_timeout=READ_TIMEOUT,
            )
            pool = client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # Rejects an unknown URL parameter.
        except TypeError, ValueError:
            raise ConfigurationError(
                "The rq adapter needs one Redis server. Write JOBKIT_BROKER_URL as "
                "redis://host:6379/0 or rediss://host:6379/0, with only redis-py's parameters."
            ) from None
        return client

    def get_queue(self, name: str) -> Queue:
        if name not in self._queues:  # Cached: each new Queue queries the Redis version.
            self._queues[name] = Queue(name, self.redis, job_class=Job, serializer=JSONSerializer)
        return self._queues[name]

    @cached_property
    def _queues(self) -> dict[str, Queue]:
        return {}

    def _list_used_queues(self) -> list[str]:
        return [name.decode() for name in cast("set[bytes]", self.redis.smembers(QUEUES_KEY))]

    def _ping(self) -> None:
        self.redis.ping()

    def _fetch_failed_jobs(self) -> Iterator[Job]:
        for name in self._list_used_queues():
            ids = self.get_queue(name).failed_job_registry.get_job_ids()
            for job in Job.fetch_many(ids, self.redis, JSONSerializer):
                if isinstance(job, Job) and "payload" in job.meta:
                    yield job

    def _run_worker(self, plan: WorkerPlan) -> int:
        from jobkit.adapters.rq.pool import Pool

        return Pool(self, plan).run()


def _get_reason(job: Job) -> str:
    """Return RQ's stored traceback without RQ's own leading frames."""
    result = job.latest_result()
    traceback = (result and result.exc_string) or ""
    return traceback.split(f"{JobFailed.__name__}: ", 1)[-1].rstrip()
