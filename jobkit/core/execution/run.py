"""The hooks through which a running job reaches its worker."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from jobkit.core.adapter import Adapter, build_unsupported_error
from jobkit.core.execution.state import ExecutionState
from jobkit.errors import StoreError

if TYPE_CHECKING:
    from jobkit.core.workflows.journal import Journal


class JobStartError(StoreError):
    """The store could not record a job's start, so the job did not run."""


class Run:
    """Serves one job at a time. This base stores nothing, for adapters with no store."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.app_state = adapter.app_state

    def begin(self, state: ExecutionState) -> None:
        """The job's own code is about to run."""

    def end(self) -> None:
        """The job's own code has returned or raised."""

    def is_stopping(self) -> bool:
        """Whether the job should stop at its next checkpoint, to resume on another worker."""
        return False

    def is_reusable(self) -> bool:
        """Whether another job may follow. A thread that was interrupted runs no more."""
        return True

    def progressed(self) -> None:
        """The job has passed a checkpoint or reported progress."""

    def save_steps(self, state: ExecutionState, steps: str) -> None:
        """Commit the job's session together with the state of its steps."""
        self.app_state.session.commit()
        state.payload.steps = steps

    def open_journal(self, state: ExecutionState) -> Journal:
        """The history of the workflow in `state`."""
        raise build_unsupported_error(self.adapter.name, "workflows", type(state.job).__name__)

    def complete(self, state: ExecutionState, result: str | None) -> None:
        """Commit a transactional job's session together with its completion."""
        self.app_state.session.commit()

    def complete_chunk(self, results: Mapping[int, str | None]) -> None:
        """Commit a chunk's session together with the completion of the rows in `results`."""
        self.app_state.session.commit()
