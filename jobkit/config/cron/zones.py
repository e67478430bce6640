"""Time zone lookup, and conversion between local times and timestamps."""

from bisect import bisect_left
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from jobkit.errors import ConfigurationError


def find_zone(name: str) -> ZoneInfo:
    """Look up an IANA time zone, case-insensitively."""
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        names = _get_names_by_lower_case()
    if exact := names.get(name.lower()):
        return ZoneInfo(exact)

    city_matches = [key for key in names if key.endswith("/" + name.lower().replace(" ", "_"))]
    matches = city_matches or get_close_matches(name.lower(), names, n=1, cutoff=0.8)
    hint = f"Did you mean {names[matches[0]]}?" if matches else "Use a name such as Europe/Berlin."
    raise ConfigurationError(f"{name!r} is not a time zone. {hint}")


def to_local_time(timestamp: int, zone: ZoneInfo) -> datetime:
    """Return the naive local time in `zone` at `timestamp`."""
    return datetime.fromtimestamp(timestamp, zone).replace(tzinfo=None, fold=0)


def to_timestamps(local_time: datetime, zone: ZoneInfo) -> list[int]:
    """Return the timestamps of `local_time`: one, two if it is ambiguous, or none in a DST gap."""
    old, new = _to_fold_timestamps(local_time, zone)
    return sorted({old, new}) if old <= new else []


def to_first_timestamp(local_time: datetime, zone: ZoneInfo) -> int:
    """Return the first timestamp of `local_time`, or the end of the DST gap that contains it."""
    old, new = _to_fold_timestamps(local_time, zone)
    return old if old <= new else _find_transition(new, old, zone)


def find_next_dst_fallback(timestamp: int, zone: ZoneInfo) -> int | None:
    """Return the time of the transition that will repeat the local time at `timestamp`, if any."""
    repeated_at = to_timestamps(to_local_time(timestamp, zone), zone)[-1]
    return _find_transition(timestamp, repeated_at, zone) if repeated_at > timestamp else None


def _to_fold_timestamps(local_time: datetime, zone: ZoneInfo) -> tuple[int, int]:
    old, new = (int(local_time.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
    return old, new


def _find_transition(start: int, end: int, zone: ZoneInfo) -> int:
    def get_offset(timestamp: int) -> timedelta | None:
        return datetime.fromtimestamp(timestamp, zone).utcoffset()

    offset = get_offset(start)
    return start + bisect_left(range(start, end), True, key=lambda t: get_offset(t) != offset)


@cache
def _get_names_by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in sorted(available_timezones())}
