"""Runs each job as it is enqueued, in the caller's thread."""

from collections.abc import Sequence

from jobkit.core.adapter import FEATURES, Adapter
from jobkit.core.execution.executor import execute
from jobkit.core.execution.run import Run
from jobkit.payload import Payload


class InlineAdapter(Adapter):
    """Retries happen at once, and the error of a job that fails reaches the caller.

    Jobs run one at a time in the caller's process, so limits and crash rules hold trivially.
    As with `perform_now`, no timeout applies.
    """

    name = "inline"
    runs_inline = True
    features = frozenset(
        FEATURES.keys() - {"delays", "batches", "records", "workflows", "isolation"}
    )

    def enqueue(self, payloads: Sequence[Payload]) -> None:
        errors = [error for payload in payloads if (error := self._run_job(payload))]
        if errors:
            raise errors[0]

    def _run_job(self, payload: Payload) -> BaseException | None:
        while (outcome := execute(payload, Run(self))).kind == "retry":
            payload = outcome.next_payload(payload)
        return outcome.exception if outcome.kind == "failed" else None
