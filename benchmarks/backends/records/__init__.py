"""The queues that run the record jobs of `benchmarks.app.shop`."""

from collections.abc import Sequence
from typing import Any, Protocol


class RecordBackend(Protocol):
    WORKER_COMMAND: list[str]

    def install(self) -> None:
        """Create the queue's tables, and the app's."""

    def enqueue_records(self, workload_name: str, records: Sequence[Any], variant: str) -> None:
        """Enqueue a job per record. Only jobkit has more than the "plain" `variant`."""
