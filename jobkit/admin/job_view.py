"""A job record with its secrets masked, for display."""

import zlib
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec

from jobkit.admin.diagnosis import explain_block
from jobkit.admin.formatting import get_short_name
from jobkit.arguments.loading import read_call
from jobkit.arguments.masking import Masker, format_stored_value
from jobkit.errors import DeserializationError
from jobkit.payload import ErrorReport
from jobkit.store.queries.records import JobRecord, to_datetime
from jobkit.utils.redaction import Redactor
from jobkit.utils.text import replace_unstorable_characters
from jobkit.workflow_history import WorkflowState

DAMAGED = "(damaged)"
_MAX_STRING_LENGTH = 10_000  # Longer strings are truncated in the middle.
_MAX_TRACEBACK_LENGTH = 20_000
_DECODE_ERRORS = (DeserializationError, ValueError, TypeError, LookupError, RecursionError)


@dataclass(frozen=True)
class JobView:
    """The parts of a record that may contain secrets or invalid JSON, as masked JSON values."""

    record: JobRecord
    masker: Masker

    @cached_property
    def arguments(self) -> dict[str, Any]:
        try:
            pairs = self.masker.mask_arguments(self.record.arguments)
            return {name: self.redact_value(value) for name, value in pairs}
        except _DECODE_ERRORS:
            return {"arguments": DAMAGED}

    @property
    def metadata(self) -> Any:
        return self._mask_call_field("metadata")

    @property
    def contexts(self) -> Any:
        return self._mask_call_field("contexts")

    @property
    def result(self) -> Any:
        return self.mask_json(self.record.stored_result)

    @property
    def steps(self) -> Any:
        return None if self.workflow_state else self.mask_json(self.record.stored_steps)

    @cached_property
    def workflow_state(self) -> WorkflowState | None:
        """None unless the job is a workflow that has been suspended."""
        try:
            state = WorkflowState.decode(self.record.stored_steps)
        except msgspec.DecodeError:
            return None
        return None if state == WorkflowState() else state

    @property
    def blocked_because(self) -> str | None:
        return explain_block(self.record)

    @cached_property
    def errors(self) -> list[ErrorReport]:
        """Oldest first, and numbered across manual retries, each of which resets `executions`."""
        return [
            msgspec.structs.replace(
                error,
                message=self.redact(error.message),
                traceback=self.redact(error.traceback, _MAX_TRACEBACK_LENGTH),
                execution=number,
            )
            for error, number in zip(self.record.errors, self._attempt_numbers, strict=True)
        ]

    @property
    def last_error(self) -> tuple[str, str] | None:
        """The class and message of the latest error. Unlike `errors`, it redacts no traceback."""
        errors = self.record.errors
        return (errors[-1].error_class, self.redact(errors[-1].message)) if errors else None

    @property
    def run_count(self) -> int:
        """Unlike `executions`, it includes an interrupted run and runs before a manual retry."""
        record, retried_at = self.record, self.record.enqueued_at.timestamp()
        numbered = list(zip(record.errors, self._attempt_numbers, strict=True))
        earlier_count = max((n for error, n in numbered if error.at < retried_at), default=0)
        run_count = earlier_count + max(record.executions, int(record.started_at is not None))
        return max([run_count, *self._attempt_numbers])

    @property
    def wait_time(self) -> float | None:
        """Seconds from when the job was due until its latest start. None if it resumed."""
        record = self.record
        due_at = max(record.enqueued_at, record.scheduled_at or record.enqueued_at)
        if record.started_at is None or record.started_at < due_at or record.stored_steps:
            return None
        return (record.started_at - due_at).total_seconds()

    def get_run_time(self, now: float) -> float | None:
        """Return the duration so far of the latest run, or of a whole workflow."""
        record = self.record
        if self.workflow_state:
            started_at = record.enqueued_at
        elif record.started_at and record.state in ("running", "finished", "failed"):
            started_at = record.started_at
        else:
            return None
        ended_at = record.finished_at.timestamp() if record.finished_at else now
        return max(ended_at - started_at.timestamp(), 0)

    @property
    def state_timestamp(self) -> datetime:
        """When the job ended, started, is due or was enqueued, depending on its state."""
        record = self.record
        timestamps = {"scheduled": record.scheduled_at, "running": record.started_at}
        return record.finished_at or timestamps.get(record.state) or record.enqueued_at

    @property
    def version(self) -> str:
        """It changes whenever the job has run or has been rescheduled."""
        steps = zlib.crc32((self.record.stored_steps or "").encode())
        return f"{self.record.executions}:{steps}:{self.state_timestamp.timestamp()}"

    def format_arguments(self, limit: int) -> str:
        """Format the arguments on one line of at most `limit` characters."""
        pairs = self.arguments.items()
        text = ", ".join(f"{name}={format_stored_value(value)}" for name, value in pairs)
        return text if len(text) <= limit else f"{text[: limit - 1]}…"

    def format_call(self, limit: int) -> str:
        """Such as `ChargeJob(order=Order(7))`, with at most `limit` characters of arguments."""
        return f"{get_short_name(self.record.job_class)}({self.format_arguments(limit)})"

    def to_json(self, now: float) -> dict[str, Any]:
        record = self.record
        return {
            **{name: getattr(record, name) for name in _RECORD_FIELDS},
            **{name: getattr(self, name) for name in _VIEW_FIELDS},
            "run_time": self.get_run_time(now),
            "progress": record.progress and record.progress._asdict(),
            "errors": [msgspec.to_builtins(e) | {"at": to_datetime(e.at)} for e in self.errors],
        }

    def mask_json(self, stored: str | None, name: str | None = None) -> Any:
        """Decode and mask a stored value that the job produced or received under `name`."""
        try:
            return self.redact_value(self.masker.mask(msgspec.json.decode(stored or "null"), name))
        except _DECODE_ERRORS:
            return DAMAGED

    def redact(self, text: str, limit: int = _MAX_STRING_LENGTH) -> str:
        return replace_unstorable_characters(self._redactor.redact(text, limit))

    def _mask_call_field(self, name: str) -> Any:
        try:
            values = getattr(read_call(self.record.arguments), name)
            return self.redact_value(self.masker.mask(values))
        except _DECODE_ERRORS:
            return None

    def redact_value(self, json_value: Any) -> Any:
        """Mask the secrets inside strings, including those that occur under an ordinary name."""
        match json_value:
            case str():
                return self.redact(json_value)
            case {"$type": _, "value": value}:
                return json_value | {"value": self.redact_value(value)}
            case dict():
                return {self.redact(key): self.redact_value(v) for key, v in json_value.items()}
            case list():
                return [self.redact_value(item) for item in json_value]
        return json_value

    @cached_property
    def _redactor(self) -> Redactor:
        return self.masker.create_redactor(self.record.arguments)

    @cached_property
    def _attempt_numbers(self) -> list[int]:
        numbers, offset = [0], 0
        for error in self.record.errors:
            if offset + error.execution <= numbers[-1]:
                offset = numbers[-1] + 1 - error.execution
            numbers.append(offset + error.execution)
        return numbers[1:]


_RECORD_FIELDS = (
    *("job_id", "job_class", "queue_name", "priority", "state", "executions"),
    *("enqueued_at", "scheduled_at", "started_at", "finished_at"),
    *("batch_id", "duplicate_of", "cancel_requested"),
)
_VIEW_FIELDS = (
    *("arguments", "metadata", "contexts", "result", "steps"),
    *("blocked_because", "run_count", "wait_time"),
)
