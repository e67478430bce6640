"""Snapshots of stored jobs and batches. Building one loads no ORM record and imports no class."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from jobkit.payload import ErrorReport
from jobkit.store.schema import READY_STATES

type State = Literal[
    "scheduled",
    "blocked",
    "ready",
    "running",
    "suspended",
    "finished",
    "failed",
    "discarded",
    "cancelled",
]

STATES: tuple[State, ...] = get_args(State.__value__)


class Progress(NamedTuple):
    """The arguments of a job's latest `report_progress` call."""

    done: float
    total: float | None


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    """A stored job, as it was when it was read."""

    job_id: str
    job_class: str
    queue_name: str
    priority: int
    state: State
    #: Runs so far, the current one included.
    executions: int
    #: Oldest first. A long series keeps the first error and the most recent ones.
    errors: list[ErrorReport]
    progress: Progress | None
    enqueued_at: datetime
    scheduled_at: datetime | None
    #: When it was last claimed, which is at most a tenth of a second before it started.
    started_at: datetime | None
    finished_at: datetime | None
    #: The id of the job that this discarded job duplicates.
    duplicate_of: str | None
    batch_id: str | None
    #: The key of the limit or rate that it waits for.
    blocked_on: str | None
    #: Whether the job is still running after a cancel request.
    cancel_requested: bool
    #: The process id, in jobkit's own table, of the worker that runs it.
    worker_id: int | None = field(repr=False)
    #: As stored: JSON text, secrets included.
    arguments: str = field(repr=False)
    stored_result: str | None = field(repr=False)
    stored_flow: str | None = field(repr=False)
    stored_steps: str | None = field(repr=False)
    _load: Callable[[Any], Any] = field(repr=False, compare=False)

    @property
    def result(self) -> Any:
        """The return value of `perform`, if the class sets `keep_result`."""
        if self.state == "finished" and self.stored_result is None:
            message = f"{self.job_class} kept no result. Set keep_result = True on the class."
            warnings.warn(message, stacklevel=2)
        return self.stored_result and self._load(msgspec.json.decode(self.stored_result))


@dataclass(frozen=True, kw_only=True)
class BatchRecord:
    """A batch, as it was when it was read."""

    batch_id: str
    #: The class of one member, or None if no member's record is kept.
    job_class: str | None
    total: int
    pending: int
    #: Members that failed or were cancelled.
    failed: int
    created_at: datetime
    #: When its callbacks were enqueued.
    finished_at: datetime | None


def to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def to_public_state(stored: Any) -> State:
    return "ready" if stored in READY_STATES else stored


def normalize_id(value: object) -> str:
    """Normalize an id from user input. An invalid id becomes "", which matches no row."""
    text = str(value).strip().lower()
    return text if text.isascii() and text.isprintable() else ""
