"""The options of `Job.set`, validated at the call."""

from dataclasses import dataclass, fields
from datetime import datetime

from jobkit.config.durations import Duration, to_seconds
from jobkit.payload import PRIORITIES

MAX_QUEUE_LENGTH = 100
_MAX_SCHEDULE_OFFSET = 1000 * 365 * 86400  # Keeps every stored time within the range of `datetime`.


@dataclass(frozen=True, slots=True)
class Options:
    wait: Duration | None = None
    wait_until: datetime | None = None
    queue: str | None = None
    priority: int | None = None
    immediately: bool = False
    timeout: Duration | None = None
    expires_in: Duration | None = None
    expires_at: datetime | None = None

    def __post_init__(self) -> None:
        _check_time("wait", self.wait, "wait_until", self.wait_until)
        if self.expires_in is not None or self.expires_at is not None:
            self._check_expiry()
        if self.timeout is not None and to_seconds(self.timeout) <= 0:
            raise ValueError(f"timeout={self.timeout!r} must be longer than zero.")
        if self.queue is not None:
            check_queue(self.queue)
        if self.priority is not None:
            check_priority(self.priority)

    def get_due_time(self, now: float) -> float | None:
        if self.wait_until is not None:
            return self.wait_until.timestamp()
        return None if self.wait is None else now + to_seconds(self.wait)

    def get_expiry_time(self, now: float) -> float | None:
        if self.expires_at is not None:
            return self.expires_at.timestamp()
        return None if self.expires_in is None else now + to_seconds(self.expires_in)

    def _check_expiry(self) -> None:
        _check_time("expires_in", self.expires_in, "expires_at", self.expires_at)
        if self.expires_in is None:
            return
        if self.expires_at is not None:
            raise ValueError("Give either expires_in or expires_at, not both.")
        if self.wait is not None and to_seconds(self.expires_in) <= to_seconds(self.wait):
            raise ValueError(
                f"expires_in={self.expires_in!r} counts from the enqueue, so it must be longer "
                f"than wait={self.wait!r}."
            )


OPTION_NAMES = tuple(field.name for field in fields(Options))


def _check_time(duration_name: str, duration: Duration | None, name: str, value: object) -> None:
    """Validate a time that is given as a `duration` from now or as the datetime `value`."""
    if duration is not None and abs(to_seconds(duration)) > _MAX_SCHEDULE_OFFSET:
        raise ValueError(
            f"{duration_name}={duration!r} is over a thousand years. It is in seconds."
        )
    if value is None:
        return
    if not isinstance(value, datetime):
        raise TypeError(f"{name}={value!r} must be a datetime.")
    if value.utcoffset() is None:
        raise ValueError(
            f"{name} must be a datetime with a time zone, such as datetime.now(UTC); got {value!r}."
        )
    if abs(value.timestamp()) > _MAX_SCHEDULE_OFFSET:
        raise ValueError(f"{name}={value} is too far from the present.")


def check_queue(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(
            f"A queue's name must be text, not {name!r}. To compute it, override choose_queue()."
        )
    if not 0 < len(name) <= MAX_QUEUE_LENGTH or "\0" in name:
        raise ValueError(
            f"The queue name {name[:120]!r} must have 1 to {MAX_QUEUE_LENGTH} characters, "
            "none of them NUL."
        )
    return name.encode().decode()  # A plain str, from a StrEnum too.


def check_priority(priority: object) -> int:
    if not isinstance(priority, int):
        raise TypeError(f"A priority must be an int, not {priority!r}. Lower runs first.")
    if int(priority) not in PRIORITIES:
        raise ValueError(f"The priority {priority} does not fit in 32 bits.")
    return int(priority)
