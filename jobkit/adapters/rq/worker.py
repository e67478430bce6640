"""RQ's worker, with heartbeats during a job and prompt recovery of abandoned jobs."""

import logging
import math
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from typing import Any, cast

import rq
from redis import RedisError
from rq.exceptions import StopRequested
from rq.scheduler import RQScheduler
from rq.serializers import JSONSerializer

from jobkit import signals
from jobkit.adapters.broker import bootstrap
from jobkit.adapters.rq.adapter import RQAdapter
from jobkit.adapters.rq.job import Job
from jobkit.adapters.rq.queue import Queue
from jobkit.adapters.selection import select_adapter

_MAINTENANCE_INTERVAL = 0.5


class Worker(rq.SimpleWorker):
    """Runs jobs with no fork for each, so that they share the app's connections and caches.

    Queue names may be patterns such as `*`. It runs RQ's scheduler between jobs.
    """

    max_connection_wait_time = 2.0
    dequeue_timeout = 1

    def __init__(
        self, queues: Sequence[rq.Queue | str], adapter: RQAdapter | None = None, **options: Any
    ) -> None:
        if adapter is None:
            adapter = cast("RQAdapter", select_adapter(bootstrap.load_app_state(), "rq"))
            bootstrap.prepare_worker(adapter)
        self._adapter = adapter
        self._patterns = [queue if isinstance(queue, str) else queue.name for queue in queues]
        self._next_maintenance_at = 0.0
        self._stopped = threading.Event()
        options.update(job_class=Job, queue_class=Queue, serializer=JSONSerializer)
        options["connection"] = adapter.create_client()
        super().__init__(adapter.match_queues(self._patterns) or self._patterns, **options)

    def bootstrap(self, *args: Any, **kwargs: Any) -> None:
        super().bootstrap(*args, **kwargs)
        signals.worker_started.emit(self._adapter.app_state.app, queues=self._patterns)
        self._adapter.start_outbox_relay()
        threading.Thread(target=self._heartbeat_loop, name="jobkit-heartbeat", daemon=True).start()

    def teardown(self) -> None:
        self._stopped.set()
        signals.worker_stopped.emit(self._adapter.app_state.app, queues=self._patterns)
        with suppress(RedisError):  # Its record expires by itself.
            super().teardown()  # type: ignore[no-untyped-call]

    def unsubscribe(self) -> None:
        """Do nothing: RQ's implementation can block for a minute on its pub/sub thread."""

    def execute_job(self, job: rq.job.Job, queue: rq.Queue) -> None:
        cast("Job", job).adapter = self._adapter
        super().execute_job(job, queue)

    def prepare_job_execution(self, job: rq.job.Job, *args: Any, **kwargs: Any) -> None:
        super().prepare_job_execution(job, *args, **kwargs)
        self.connection.zrem(self._adapter.get_queue(job.origin).claims_key, job.id)

    def get_heartbeat_ttl(self, job: rq.job.Job, working_time: float = 0) -> int:
        # RQ truncates timestamps to seconds, which can shorten the TTL by one second.
        return math.ceil(self._adapter.app_state.settings.alive_threshold) + 1

    def _heartbeat_loop(self) -> None:
        """Without a fork, RQ sends no heartbeat during a job."""
        while not self._stopped.wait(self._adapter.app_state.settings.alive_threshold / 4):
            with suppress(RedisError, rq.exceptions.NoSuchJobError):
                for execution in list(self.executions.values()):
                    self.maintain_heartbeats(execution.job, execution)

    def _shutdown(self) -> None:
        """Only set a flag. RQ raises from the signal handler, which can lose a popped job."""
        self._stop_requested = True

    def request_force_stop(self, *args: Any) -> None:
        try:
            super().request_force_stop(*args)
        except SystemExit:  # In the job it would be a failure. After an exit, the job runs again.
            os._exit(1)

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().heartbeat(*args, **kwargs)
        except RedisError:
            if self._stop_requested:  # Otherwise RQ retries until Redis is reachable.
                raise StopRequested from None
            raise

    def dequeue_job_and_maintain_ttl(self, *args: Any, **kwargs: Any) -> Any:
        if dequeued := super().dequeue_job_and_maintain_ttl(*args, **kwargs):
            return dequeued
        self._adapter.drain_outbox()
        self._run_maintenance()  # A relayed job, a new queue or a due job extends the burst.
        return super().dequeue_job_and_maintain_ttl(*args, **kwargs)

    @property
    def should_run_maintenance_tasks(self) -> bool:
        """RQ reads this before each dequeue, while no job is running."""
        return self._stop_requested or time.monotonic() >= self._next_maintenance_at

    def run_maintenance_tasks(self) -> None:
        if self._stop_requested:
            raise StopRequested
        self._run_maintenance()
        if super().should_run_maintenance_tasks:
            super().run_maintenance_tasks()  # type: ignore[no-untyped-call]

    def _run_maintenance(self) -> None:
        if names := self._adapter.match_queues(self._patterns):
            self.queues = self._ordered_queues = [self._adapter.get_queue(name) for name in names]
        now = time.time()
        claimed_before = now - self._adapter.app_state.settings.alive_threshold
        queues = [self._adapter.get_queue(queue.name) for queue in self.queues]
        with self.connection.pipeline(transaction=False) as pipeline:
            for queue in queues:
                pipeline.zcount(queue.scheduled_job_registry.key, 0, now)
                pipeline.zcount(queue.started_job_registry.key, 0, now)
                pipeline.zcount(queue.claims_key, 0, claimed_before)
            counts = batched(pipeline.execute(), 3, strict=True)
        for queue, (due_count, expired_count, claim_count) in zip(queues, counts, strict=True):
            if due_count:
                self._enqueue_due_jobs(queue)
            if expired_count:
                queue.started_job_registry.cleanup()
            if claim_count:
                queue.release_claims(claimed_before)
        self._next_maintenance_at = time.monotonic() + _MAINTENANCE_INTERVAL

    def _enqueue_due_jobs(self, queue: rq.Queue) -> None:
        """Lock for one pass only: the lock of a killed scheduler delays jobs for minutes."""
        scheduler = RQScheduler(
            [queue],
            self.connection,
            logging_level=logging.WARNING,
            serializer=JSONSerializer,
            job_class=Job,
        )
        try:
            scheduler.acquire_locks()
            scheduler.enqueue_scheduled_jobs()
        finally:
            scheduler.release_locks()
            scheduler.connection.connection_pool.disconnect()
