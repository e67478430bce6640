"""The single Celery task that runs jobs of every class."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from celery import Task
from celery.exceptions import Reject

from jobkit.adapters.broker import bootstrap
from jobkit.adapters.broker.adapter import JobFailed, decode_payload, reset_attempts
from jobkit.adapters.broker.worker_plan import WorkerPlan
from jobkit.adapters.celery.pool import TaskPool, enter_job_process
from jobkit.errors import EnqueueError
from jobkit.payload import Payload

if TYPE_CHECKING:
    from jobkit.adapters.celery.adapter import CeleryAdapter

TASK_NAME = "jobkit.perform"
#: Marks a copy that `RenewDeliveries` made, which a worker receives only as a redelivery.
RENEWED_HEADER = "jobkit_renewed"


class PerformTask(Task):  # type: ignore[misc]
    """Options are set on the task, so that they do not affect an existing app's tasks."""

    name = TASK_NAME
    serializer = "json"
    ignore_result = True
    acks_late = True
    acks_on_failure = True
    reject_on_worker_lost = True
    retry_on_worker_lost = False

    #: Set by `jobkit work`.
    plan: WorkerPlan | None = None

    def __init__(self, find_adapter: Callable[[], CeleryAdapter]) -> None:
        self._find_adapter = find_adapter

    @cached_property
    def adapter(self) -> CeleryAdapter:
        """Assigned by `jobkit work`; looked up under `celery worker`."""
        adapter = self._find_adapter()
        bootstrap.prepare_worker(adapter)
        return adapter

    def run(self, payload_json: str, crash_count: int = 0) -> None:
        payload = decode_payload(payload_json)
        try:
            try:
                self._handle_message(payload, crash_count)
            except JobFailed as failure:
                self.adapter.store_failure(reset_attempts(payload), str(failure))
                raise
        except EnqueueError as error:  # The follow-up message was not stored, so keep this one.
            raise Reject(str(error), requeue=True) from None

    def _handle_message(self, payload: Payload, crash_count: int) -> None:
        if payload.scheduled_at and payload.scheduled_at > self.adapter.app_state.now():
            self.adapter.enqueue([payload])  # A long delay takes several messages.
        elif self.request.delivery_info.get("redelivered") or self.request.get(RENEWED_HEADER):
            # Brokers flag a redelivery but do not count them, so republish with the count.
            if crash_count:  # The first redelivery is usually caused by a worker restart.
                self.adapter.record_crash(payload, crash_count + 1)
            self.adapter.enqueue([payload], crash_count + 1)
        else:
            with enter_job_process(ignore_stop_signals=self.app.conf.worker_pool is TaskPool):
                self.adapter.perform(payload)
