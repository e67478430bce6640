"""The view of a job in a test, and the criteria that match it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import starmap
from typing import Any, Self, TypedDict

import msgspec

from jobkit.arguments import dump_value, read_call
from jobkit.config.durations import Duration, to_seconds
from jobkit.core.app_state import AppState
from jobkit.core.job import Job
from jobkit.errors import DeserializationError, SerializationError
from jobkit.payload import Outcome, Payload
from jobkit.store.queries.records import JobRecord, to_datetime

#: A job class, several classes, a predicate, or None for every job.
type Matcher = type[Job] | Iterable[type[Job]] | Callable[[SeenJob], bool] | None

_TOLERANCE = timedelta(seconds=1)


class Criteria(TypedDict, total=False):
    """What an assertion may ask of a job. Whatever is left out may be anything."""

    #: All of the positional arguments. `unittest.mock.ANY` stands for any one.
    args: Sequence[Any]
    #: All of the keyword arguments.
    kwargs: Mapping[str, Any]
    queue: str
    priority: int
    #: When it is due, to within a second.
    at: datetime
    #: How long after its enqueue it is due, to within a second.
    wait: Duration


@dataclass(frozen=True, kw_only=True, repr=False)
class SeenJob:
    """A job that waits, or one run of a job."""

    job_id: str
    job_class: type[Job]
    queue_name: str
    priority: int
    enqueued_at: datetime
    scheduled_at: datetime | None
    #: Its state if it waits. If it ran: finished, failed, discarded, retry or interrupted.
    status: str
    #: What that run raised.
    error: BaseException | None = None
    _arguments: str
    _app_state: AppState = field(compare=False)

    @classmethod
    def from_record(cls, app_state: AppState, record: JobRecord) -> Self:
        """The view of a job that is in the queue."""
        return cls(
            job_id=record.job_id,
            job_class=app_state.registry.find_job(record.job_class),
            queue_name=record.queue_name,
            priority=record.priority,
            enqueued_at=record.enqueued_at,
            scheduled_at=record.scheduled_at,
            status=record.state,
            _arguments=record.arguments,
            _app_state=app_state,
        )

    @classmethod
    def from_run(cls, app_state: AppState, payload: Payload, outcome: Outcome) -> Self:
        """The view of a run that has ended."""
        return cls(
            job_id=payload.job_id,
            job_class=app_state.registry.find_job(payload.job_class),
            queue_name=payload.queue,
            priority=payload.priority,
            enqueued_at=datetime.fromtimestamp(payload.enqueued_at, UTC),
            scheduled_at=to_datetime(payload.scheduled_at),
            status=outcome.kind,
            error=outcome.exception,
            _arguments=payload.arguments,
            _app_state=app_state,
        )

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments, with records loaded in the test's session."""
        return tuple(self._app_state.loader.load(list(read_call(self._arguments).args)))

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments."""
        return dict(self._app_state.loader.load(read_call(self._arguments).kwargs))

    @property
    def metadata(self) -> dict[str, Any]:
        """The job's metadata."""
        return dict(self._app_state.loader.load(read_call(self._arguments).metadata or {}))

    def matches_class(self, match: Matcher) -> bool:
        """As in Rails, a class does not match its subclasses."""
        if isinstance(match, type):
            return self.job_class is match
        if match is None:
            return True
        return match(self) if callable(match) else self.job_class in match

    def matches_criteria(self, criteria: Criteria) -> bool:
        """Whether every one of the criteria holds."""
        return all(self._matches_criterion(name, expected) for name, expected in criteria.items())

    def _matches_criterion(self, name: str, expected: Any) -> bool:
        call, due = read_call(self._arguments), self.scheduled_at or self.enqueued_at
        match name:
            case "args":
                pairs = zip(expected, call.args, strict=True)
                return len(expected) == len(call.args) and all(starmap(self._equals_stored, pairs))
            case "kwargs":
                return expected.keys() == call.kwargs.keys() and all(
                    self._equals_stored(expected[key], stored)
                    for key, stored in call.kwargs.items()
                )
            case "queue":
                return self.queue_name in (expected, self._app_state.queue_names[expected])
            case "priority":
                return bool(self.priority == expected)
            case "at":
                return bool(abs(due - expected) <= _TOLERANCE)
            case _:
                wait = timedelta(seconds=to_seconds(expected))
                return abs(due - self.enqueued_at - wait) <= _TOLERANCE

    def _equals_stored(self, expected: Any, stored: Any) -> bool:
        """By stored form first, which also matches a record that is detached or since deleted."""
        try:
            if msgspec.json.decode(dump_value(expected, "the expected value")) == stored:
                return True
        except SerializationError:
            pass  # A matcher, such as `ANY` or `pytest.approx`.
        try:
            return bool(expected == self._app_state.loader.load(stored))
        except DeserializationError:
            return False

    def __repr__(self) -> str:
        details = [f"queue {self.queue_name!r}"]
        if self.priority:
            details.append(f"priority {self.priority}")
        if self.scheduled_at:
            details.append(f"due {self.scheduled_at.isoformat(' ', 'seconds')}")
        details.append(f"{self.status} after {self.error!r}" if self.error else self.status)
        arguments = self._app_state.masker.format_arguments(self._arguments, limit=200)
        return f"{self.job_class.__name__}({arguments}): {', '.join(details)}"
