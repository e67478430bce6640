"""Translates an English schedule, as Solid Queue's Fugit reads it. No word is skipped."""

import re
from dataclasses import dataclass, replace
from typing import cast

from jobkit.config.cron import vocabulary
from jobkit.config.cron.expression import Expression
from jobkit.config.cron.intervals import CalendarInterval, CalendarUnit, FixedInterval
from jobkit.config.cron.phrases import Phrase, split_phrase
from jobkit.config.durations import SECONDS_PER_UNIT
from jobkit.errors import ConfigurationError

_PERIOD = re.compile(r"(?:(\d+) ?)?([a-z]+)")
_UNIT_SECONDS = {
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": 86400,
    "week": 7 * 86400,
    "month": 30 * 86400,
    "year": 365 * 86400,
}
_UNITS = {
    spelling: unit
    for unit, seconds in _UNIT_SECONDS.items()
    for spelling in (unit, f"{unit}s", *(s for s, n in SECONDS_PER_UNIT.items() if n == seconds))
}
_LARGER_UNITS = {
    "second": (60, "minute"),
    "minute": (60, "hour"),
    "hour": (24, "day"),
    "month": (12, "year"),
}
# A cron step restarts in each larger unit. Beyond half of that unit it would be far from its
# phrase: `*/45` alternates 45 and 15 minutes.
_MAX_STEPS = {"second": 30, "minute": 30, "hour": 12, "day": 15, "week": 1, "month": 6, "year": 1}
_SUBDAY_UNITS = ("second", "minute", "hour")
_MAX_YEARS = 4


@dataclass(frozen=True, slots=True)
class _CronFields:
    second: str = "0"
    minute: str = "0"
    hour: str = "0"
    day: str = "*"
    month: str = "*"
    weekday: str = "*"

    def __str__(self) -> str:
        return f"{self.second} {self.minute} {self.hour} {self.day} {self.month} {self.weekday}"


def translate_phrase(text: str) -> list[Expression | FixedInterval]:
    """Return the rules that together fire as `text` says: one per time of day."""
    phrase = split_phrase(text)
    count, unit, phrase = _parse_period(phrase)
    interval = None
    if count > _MAX_STEPS[unit]:
        if unit in _SUBDAY_UNITS:
            return [_build_fixed_interval(phrase, count, unit)]
        count, interval = 1, CalendarInterval(count, cast("CalendarUnit", unit))

    fields = _build_period_fields(count, unit)
    if phrase.on:
        if unit == "day" and (interval or count > 1):
            raise _build_conflict_error(phrase)
        fields = _apply_on_clause(fields, unit, phrase.on)
    if phrase.time_range:
        if unit not in _SUBDAY_UNITS:  # As in "every weekday 8am to 5pm".
            count, unit = 1, "hour"
        fields = replace(fields, hour=_build_hour_range(phrase, count, unit))
    all_fields = _apply_at_clause(fields, unit, phrase.at) if phrase.at else [fields]
    return [replace(Expression.parse(str(f)), calendar_interval=interval) for f in all_fields]


def _parse_period(phrase: Phrase) -> tuple[int, str, Phrase]:
    """Return the count and the unit. "every friday" becomes "every week on friday"."""
    period = _PERIOD.fullmatch(phrase.every)
    if not period or period[2] not in _UNITS:
        vocabulary.parse_weekdays(phrase.every)
        if phrase.on:
            raise _build_conflict_error(phrase)
        return 1, "week", phrase._replace(on=phrase.every)
    count, unit = int(period[1] or 1), _UNITS[period[2]]
    if count == 0:
        raise ConfigurationError("the interval is zero. Use 1 or more.")
    if count * _UNIT_SECONDS[unit] > _MAX_YEARS * 366 * 86400:
        raise ConfigurationError(f"the interval is longer than the limit of {_MAX_YEARS} years.")
    return *_normalize_period(count, unit), phrase


def _normalize_period(count: int, unit: str) -> tuple[int, str]:
    """Convert to a larger unit if cron's steps stay equal: 120 minutes are 2 hours."""
    size, larger_unit = _LARGER_UNITS.get(unit, (None, unit))
    if size is None or count % size:
        return count, unit
    new_count, new_unit = _normalize_period(count // size, larger_unit)
    field_size, _ = _LARGER_UNITS.get(new_unit, (1, None))
    return (new_count, new_unit) if field_size % new_count == 0 else (count, unit)


def _build_fixed_interval(phrase: Phrase, count: int, unit: str) -> FixedInterval:
    if phrase.at or phrase.on or phrase.time_range:
        raise ConfigurationError(
            f"an interval of {count} {unit}s is not aligned to the clock, so it takes no times or "
            "days. Remove those, or list the times, as in 'every weekday at 9am and 10:30'."
        )
    return FixedInterval(count * _UNIT_SECONDS[unit])


def _build_conflict_error(phrase: Phrase) -> ConfigurationError:
    return ConfigurationError(
        f"'every {phrase.every}' cannot take 'on {phrase.on}'. Name the days once."
    )


def _build_period_fields(count: int, unit: str) -> _CronFields:
    step = f"*/{count}"
    return {
        "second": _CronFields(second=step, minute="*", hour="*"),
        "minute": _CronFields(minute=step, hour="*"),
        "hour": _CronFields(hour=step),
        "day": _CronFields(day=step),
        "week": _CronFields(weekday="0"),
        "month": _CronFields(day="1", month=step),
        "year": _CronFields(day="1", month="1"),
    }[unit]


def _build_hour_range(phrase: Phrase, count: int, unit: str) -> str:
    """The last hour is included only for a tick on the hour, so that no tick is past the end."""
    assert phrase.time_range
    start, end = times = [vocabulary.parse_time_of_day(text) for text in phrase.time_range]
    if start == end or any(time.minute or time.second for time in times):
        raise ConfigurationError(
            "a range of times must lie between two different whole hours, as in '9am to 5pm'."
        )
    is_on_the_hour = unit == "hour" and phrase.at in (None, "minute 0")
    last_hour = end.hour if is_on_the_hour else (end.hour - 1) % 24
    return f"{start.hour}-{last_hour}/{count if unit == 'hour' else 1}"


def _apply_on_clause(fields: _CronFields, unit: str, text: str) -> _CronFields:
    if unit == "year":
        raise ConfigurationError("a yearly date must be written as cron, such as '0 9 24 dec *'.")
    if unit == "month" or (unit != "week" and re.match(r"the |day|first|last|\d", text)):
        return replace(fields, day=vocabulary.parse_days_of_month(text))
    return replace(fields, weekday=vocabulary.parse_weekdays(text))


def _apply_at_clause(fields: _CronFields, unit: str, text: str) -> list[_CronFields]:
    if unit == "second":
        raise ConfigurationError(f"an interval in seconds cannot take 'at {text}'. Remove it.")
    if unit == "minute":
        return [replace(fields, second=vocabulary.parse_offsets("second", text))]
    if unit == "hour":
        return [replace(fields, minute=vocabulary.parse_offsets("minute", text))]
    return [
        replace(fields, hour=str(at.hour), minute=str(at.minute), second=str(at.second))
        for at in vocabulary.parse_times_of_day(text)
    ]
