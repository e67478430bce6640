"""The workflow engines. Each makes a step's result durable before the next step starts."""

from typing import Protocol

from benchmarks import timeline

STEP_COUNT = 10


class WorkflowBackend(Protocol):
    WORKER_COMMAND: list[str]

    def install(self) -> None:
        """Connect, and create the tables in an empty store."""

    def start_sequence(self, first_slot: int) -> None:
        """Start a workflow of `STEP_COUNT` calls of `run_step`, each on the last one's result."""

    def start_fan_out(self, slots: range) -> None:
        """Start a workflow that calls `run_step` in a child per slot, and then `check_results`."""

    def count_unfinished(self) -> int:
        """How many workflows and children are waiting or running."""


def run_step(slot: int) -> int:
    timeline.record_start(slot)
    return slot + 1


def check_results(results: list[int], start: int, stop: int) -> None:
    """Record the end of a fan-out over `range(start, stop)`, in the slot `stop`."""
    if results != list(range(start + 1, stop + 1)):
        raise RuntimeError("The children's results are wrong or out of order.")
    timeline.record_start(stop)
