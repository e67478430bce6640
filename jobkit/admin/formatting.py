"""Format counts, durations and times, and parse times."""

import re
from datetime import datetime, time, timedelta, tzinfo

from jobkit.config.durations import parse_duration
from jobkit.errors import ConfigurationError
from jobkit.store.queries import statistics
from jobkit.store.queries.records import Progress

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_capped_count(number: int) -> str:
    """Format a count that was limited to `COUNT_CAP`."""
    cap = statistics.COUNT_CAP
    return f"{cap:,}+" if number > cap else f"{number:,}"


def format_duration(seconds: float) -> str:
    """Such as `40 ms`, `1.5 s` or `3 h 5 min`."""
    seconds = max(seconds, 0)
    if seconds < 1:
        return f"{int(seconds * 1000)} ms"
    if seconds < 10:
        return f"{int(seconds * 10) / 10:g} s"
    index = next(index for index, (_, size) in enumerate(_UNITS) if seconds >= size)
    unit, size = _UNITS[index]
    unit_count, remainder = divmod(int(seconds), size)
    if remainder and unit_count < 10 and (subunit_count := remainder // _UNITS[index + 1][1]):
        return f"{unit_count} {unit} {subunit_count} {_UNITS[index + 1][0]}"
    return f"{unit_count:,} {unit}"


def format_relative_time(timestamp: datetime | float, now: float) -> str:
    """Such as `5 min ago` or `in 2 h`."""
    offset = (timestamp.timestamp() if isinstance(timestamp, datetime) else timestamp) - now
    if not (offset := int(offset)):
        return "just now"
    return f"in {format_duration(offset)}" if offset > 0 else f"{format_duration(-offset)} ago"


def format_timestamp(timestamp: datetime | float, zone: tzinfo) -> str:
    seconds = timestamp.timestamp() if isinstance(timestamp, datetime) else timestamp
    return f"{datetime.fromtimestamp(seconds, zone):%Y-%m-%d %H:%M:%S %Z}"


def format_progress(progress: Progress) -> str:
    done, total = (f"{round(n or 0, 2):,}".removesuffix(".0") for n in progress)
    return f"{done} of {total}" if progress.total else done


def get_short_name(dotted_name: str) -> str:
    return dotted_name.rpartition(".")[2]


def format_error(error_class: str, message: str) -> str:
    return ": ".join(filter(None, (get_short_name(error_class), message)))


def parse_time(text: str, now: float, zone: tzinfo, *, end_of_day: bool = False) -> float:
    """Parse a duration before `now`, an ISO date or time, `today` or `yesterday`.

    The default zone is `zone`, and the default date is today's. A date alone means its start, or
    with `end_of_day` its end.
    """
    today = datetime.fromtimestamp(now, zone).date()
    days = {"today": today, "yesterday": today - timedelta(days=1)}
    iso_text = str(days.get(text.strip().lower(), text.strip()))
    try:
        if ":" not in iso_text and iso_text.count("-") < 2:
            return now - (0 if iso_text == "now" else parse_duration(iso_text))
        if match := re.match(r"([0-9]{1,2}):", iso_text):
            iso_text = f"{today}T{'0' * (2 - len(match[1]))}{iso_text}"
        timestamp = datetime.fromisoformat(iso_text)
        if end_of_day and len(iso_text) == len("2027-01-31"):
            timestamp = datetime.combine(timestamp, time.max)
        return timestamp.replace(tzinfo=timestamp.tzinfo or zone).timestamp()
    except ConfigurationError, ValueError, OverflowError:
        raise ValueError(
            f"{text!r} is not a time. Give how long ago, such as 90m or 7d, "
            "or a date or time, such as 2027-01-31, 14:30 or 2027-01-31T14:30."
        ) from None
