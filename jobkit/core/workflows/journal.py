"""The interface through which a running workflow reads and writes its history."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from jobkit.workflow_history import BufferedEvent, ChildResult, Entry, HistoryChange


class Journal(ABC):
    """Serves one run. A write raises `ForcedInterrupt` if the run has lost its claim."""

    #: Whether a replay must visit every recorded entry. A deploy may break that; a test may not.
    is_strict = False
    #: Whether the session's enqueues cannot commit with an entry, so that a step buffers them.
    buffers_queue_writes = False

    @abstractmethod
    def read_entries(self) -> list[Entry]:
        """The whole history, in order of position."""

    @abstractmethod
    def save(self, change: HistoryChange, *, commits_session: bool) -> None:
        """Store `change` atomically, and with the app's session if `commits_session`."""

    @abstractmethod
    def restart(self, arguments: str, steps: str) -> None:
        """Delete the history, and replace the workflow's `arguments` and `steps`."""

    @abstractmethod
    def has_open_children(self, batch_id: str) -> bool:
        """Whether a child in the batch has not ended."""

    @abstractmethod
    def read_results(self, batch_ids: Sequence[str]) -> dict[str, list[ChildResult]]:
        """The results of each batch, in the order in which they were recorded."""

    @abstractmethod
    def find_event(self, names: Sequence[str]) -> BufferedEvent | None:
        """The oldest unconsumed event with one of `names`."""

    def get_step_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function to call for a step. A test can substitute another."""
        return function

    def on_step_finished(self) -> None:  # noqa: B027
        """Called after a step's commit. A test can raise `Interrupt` here to force a replay."""
