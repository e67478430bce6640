"""Writes to the queue that wait for the app's transaction, or for the end of its request."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, Self

from sqlalchemy.orm import Session


class CommitCallback(NamedTuple):
    """A function to call after the outermost transaction commits."""

    run: Callable[[], None]
    label: str  # Names the write in `UncommittedJobs`.
    on_uncommitted: Callable[[list[str]], None]
    first: bool = False


class PendingWrite(ABC):
    """A write that takes effect only if a transaction commits."""

    first = False
    #: It exists only in memory, and must be stored before the commit.
    is_buffered = True
    #: It was rolled back, or could not be sent.
    is_dropped = False

    @property
    @abstractmethod
    def label(self) -> str: ...

    @classmethod
    @abstractmethod
    def store_all(cls, writes: Sequence[Self]) -> None:
        """Store buffered writes in the open transaction."""

    @abstractmethod
    def run(self) -> None:
        """Called after the commit. It must not raise."""

    @abstractmethod
    def send(self) -> None:
        """Apply the write outside any transaction."""

    @abstractmethod
    def on_uncommitted(self, labels: list[str]) -> None: ...

    @abstractmethod
    def report_failure(self, error: Exception) -> None: ...

    def drop(self) -> None:
        self.is_buffered, self.is_dropped = False, True


type CommitAction = CommitCallback | PendingWrite


class DeferredWrites(ABC):
    """The enqueues of one request that no write to the app's database has followed yet."""

    def __init__(self) -> None:
        self.writes: list[PendingWrite] = []
        #: How many of `writes` were followed by a savepoint that rolled back.
        self.savepoint_index = 0
        #: The error of a send that had no caller to raise it to.
        self.error: Exception | None = None

    @abstractmethod
    def find_session(self) -> Session | None:
        """The request's session, or None in any other app context."""

    def take_writes(self, count: int | None = None) -> list[PendingWrite]:
        """Remove and return the first `count` writes, or all."""
        writes, self.savepoint_index = self.writes[:count], 0
        del self.writes[:count]
        return writes

    def send_all(self) -> None:
        """Send the writes in order. An error drops the remaining ones."""
        writes = self.take_writes()
        for index, write in enumerate(writes):
            try:
                write.send()
            except Exception as error:
                for unsent_write in writes[index:]:
                    unsent_write.drop()
                    unsent_write.report_failure(error)
                raise


deferred_writes: ContextVar[DeferredWrites | None] = ContextVar("jobkit.deferred", default=None)


def find_deferred_writes(session: Session) -> DeferredWrites | None:
    """The current request's deferred writes, if it has any and `session` is its session."""
    deferred = deferred_writes.get()
    is_match = deferred and deferred.writes and deferred.find_session() is session
    return deferred if is_match else None
