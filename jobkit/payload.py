"""The value types that adapters exchange: a `Payload` to run, and the run's `Outcome`."""

from typing import Literal

import msgspec
from msgspec import Struct

PRIORITIES = range(-(2**31), 2**31)

type StopReason = Literal["cancel", "timeout"]


class Payload(Struct, array_like=True, gc=False):
    """A job as adapters carry it. Times are epoch seconds; nested values are JSON text."""

    job_id: str
    job_class: str
    queue: str
    priority: int
    arguments: str
    enqueued_at: float
    scheduled_at: float | None = None
    flow: str | None = None  # A `Flow`.
    batch_id: str | None = None
    stop: StopReason | None = None  # Why the job must stop.
    executions: int = 0  # Earlier runs.
    attempts: str | None = None  # How often each retry rule has fired.
    steps: str | None = None  # Finished steps, and the cursor of the current one.
    row: int = 0  # Its row id in jobkit's own store. A requeued job gets a new one.
    expires_at: float | None = None  # The latest time for its first start.
    # The fields below are written to the store, and are not read back by a claim.
    share_key: str | None = None
    share_weight: float | None = None


class Limit(Struct, omit_defaults=True):
    """At most `to` jobs hold `key` at once. A rate limit keeps each hold for `per` more seconds."""

    key: str
    to: int
    per: float = 0
    discard: bool = False


class UniqueConstraint(Struct):
    key: str
    until: Literal["started", "finished"]


class Debounce(Struct, omit_defaults=True):
    """A job with the same `key` supersedes this one while it waits, until `deadline` at most."""

    key: str
    wait: float
    max_wait: float
    deadline: float | None = None  # Set by admission.


class Flow(Struct, omit_defaults=True):
    """The flow-control rules that a job must pass before it is ready."""

    unique: UniqueConstraint | None = None
    limit: Limit | None = None
    rate: Limit | None = None
    debounce: Debounce | None = None


class ErrorReport(Struct):
    """One attempt's error, sanitized and truncated so that any database accepts it."""

    error_class: str
    message: str
    traceback: str
    execution: int
    at: float


class Outcome(Struct):
    """How one run of a job ended."""

    kind: Literal[
        "finished",
        "failed",
        "discarded",
        "cancelled",
        "retry",  # Run it again at `retry_at`.
        "interrupted",  # It stopped at a checkpoint, and can resume at once.
        "suspended",  # A workflow waits, until `retry_at` at the latest.
        "abandoned",  # Its process was ended for a reason other than this job.
        "crashed",  # Its process died.
        "timed_out",  # Its process was ended to stop it.
    ]
    executed: bool = True  # Whether the run counts among the job's executions.
    error: ErrorReport | None = None
    exception: BaseException | None = None
    retry_at: float | None = None
    queue: str | None = None
    priority: int | None = None
    attempts: str | None = None
    steps: str | None = None
    progress: str | None = None
    result: str | None = None
    arguments: str | None = None  # The stored call, if the run changed it.
    child_result: str | None = None  # A result that only the job's parent workflow keeps.

    def next_payload(self, payload: Payload) -> Payload:
        """The payload of the run that follows a `retry` or an `interrupted` outcome."""
        return msgspec.structs.replace(
            payload,
            queue=self.queue or payload.queue,
            priority=payload.priority if self.priority is None else self.priority,
            arguments=self.arguments or payload.arguments,
            scheduled_at=self.retry_at or payload.scheduled_at,
            executions=payload.executions + self.executed,
            attempts=self.attempts or payload.attempts,
            steps=self.steps or payload.steps,
            stop=None,
            expires_at=None if self.executed else payload.expires_at,
        )


# The common case, shared so that it needs no allocation and can be recorded in bulk.
FINISHED = Outcome("finished")

_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> str:
    return _encode(value).decode()
