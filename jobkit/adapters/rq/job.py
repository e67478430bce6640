"""The RQ job that wraps a payload."""

import math
from typing import Self, cast

import rq

from jobkit.adapters.broker.adapter import BrokerAdapter, JobFailed, decode_payload, reset_attempts
from jobkit.errors import ConfigurationError
from jobkit.payload import Payload, to_json
from jobkit.store.schema import CRASHES_TO_FAIL

_NO_LIMIT = -1


class Job(rq.job.Job):
    """The payload is in `meta`, since RQ puts `args` in its log records.

    Only a worker crash decrements `retries_left`, so it gives the job's crash count.
    """

    adapter: BrokerAdapter
    _has_failed = False

    @classmethod
    def from_payload(cls, payload: Payload, queue: rq.Queue, keep_failed_for: float | None) -> Self:
        job = cls.create(
            f"{__name__}.perform",
            connection=queue.connection,
            serializer=queue.serializer,
            origin=queue.name,
            description=f"{payload.job_class} (Job ID: {payload.job_id})",
            meta={"payload": to_json(payload)},
            timeout=_NO_LIMIT,  # jobkit enforces the timeout, so that error rules apply.
            result_ttl=0,
            failure_ttl=_NO_LIMIT if keep_failed_for is None else math.ceil(keep_failed_for),
        )
        job.retries_left = CRASHES_TO_FAIL
        return cast("Self", job)

    @property
    def payload(self) -> Payload:
        return decode_payload(self.meta["payload"])

    @property
    def should_retry(self) -> bool:
        return super().should_retry and not self._has_failed

    def run(self) -> None:
        payload = self.payload
        try:
            if crash_count := CRASHES_TO_FAIL - (self.retries_left or 0):
                self.adapter.record_crash(payload, crash_count)
            self.adapter.perform(payload)
        except JobFailed:
            # Reset the counters for `rq requeue`.
            self._has_failed, self.retries_left = True, CRASHES_TO_FAIL
            self.meta["payload"] = to_json(reset_attempts(payload))
            self.save_meta()  # type: ignore[no-untyped-call]
            raise


def perform() -> None:
    """The function that RQ calls, for a job of any class."""
    job = rq.get_current_job()
    if not isinstance(job, Job):
        raise ConfigurationError(
            "This job needs jobkit's worker. Run `jobkit work`, or give `rq worker` "
            "the option --worker-class jobkit.adapters.rq.Worker."
        )
    job.run()
