"""Durations, as API arguments and as config strings."""

import math
import re
from datetime import timedelta

from jobkit.config.error_messages import format_value
from jobkit.errors import ConfigurationError

type Duration = float | timedelta

SECONDS_PER_UNIT = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms msec millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days",
        604800.0: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_TERM = re.compile(rf"({_NUMBER})[ .]?([a-z]+)")  # The dot is Ruby's, as in `1.day`.
_TERMS = re.compile(rf"{_TERM.pattern}(?:,? ?(?:and )?{_TERM.pattern})*")


def to_seconds(value: Duration) -> float:
    """Convert a number or a `timedelta` to seconds. The result may be negative."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"A duration is seconds or a timedelta, not {format_value(value)}.")
    if not math.isfinite(value):
        raise ValueError(f"A duration must be finite, not {value}.")
    return float(value)


def parse_duration(value: object) -> float:
    """Parse a non-negative number, `timedelta` or string such as "1h30m" to seconds."""
    seconds = math.nan
    if isinstance(value, str):
        seconds = _parse_duration_string(" ".join(value.lower().split()))
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = float(value)

    if not 0 <= seconds < math.inf:
        raise ConfigurationError(
            f"{format_value(value)} is not a duration. Write seconds, or a string like 5 minutes."
        )
    return seconds


def parse_interval(value: object) -> float:
    """Like `parse_duration`, for a setting that cannot be zero."""
    seconds = parse_duration(value)
    if seconds == 0:
        raise ConfigurationError("the interval cannot be zero. Write one like 500ms or 30s.")
    return seconds


def _parse_duration_string(text: str) -> float:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not _TERMS.fullmatch(text):
        return math.nan
    return sum(float(n) * SECONDS_PER_UNIT.get(unit, math.nan) for n, unit in _TERM.findall(text))
