"""Parses the days and times of an English schedule. All input is in lower case."""

import re
from datetime import time

from jobkit.errors import ConfigurationError

_DAY_NAMES = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
DAY_NUMBERS = {
    spelling: number
    for number, name in enumerate(_DAY_NAMES)
    for spelling in (name, f"{name}s", name[:3])
} | {"tues": 2, "thur": 4, "thurs": 4}
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3])
}
_DAY_GROUPS = {"weekday": "1-5", "weekdays": "1-5", "weekend day": "6,0", "weekends": "6,0"}
_NAMED_TIMES = {"midnight": time(0), "noon": time(12)}
_TIME = re.compile(r"(\d\d?)(?::([0-5]\d)(?::([0-5]\d))?)? ?(?:([ap])\.?m\.?)?")
_MIN_DAYS_IN_MONTH = 28


def parse_weekdays(text: str) -> str:
    """Return the cron field for "monday and friday", "mon to thu" or "weekdays"."""
    return ",".join(_DAY_GROUPS.get(item) or _parse_day_range(item) for item in _split_items(text))


def parse_days_of_month(text: str) -> str:
    """Return the cron field for "the 1st and 15th", "the last day" or "the 25th to the last"."""
    ranges = (_split_range(item) for item in _split_items(text))
    return ",".join("-".join(map(_parse_day_of_month, bounds)) for bounds in ranges)


def parse_offsets(unit: str, text: str) -> str:
    """Return the cron field for "minute 12" or "minutes 0 and 45", where `unit` is "minute"."""
    match = re.fullmatch(rf"(?:{unit}|{unit[:3]})s? (.+)", text)
    numbers = _split_items(match[1]) if match else []
    if not numbers or not all(re.fullmatch(r"[0-5]?\d", number) for number in numbers):
        raise ConfigurationError(
            f"'at {text}' does not fit this interval. Write 'at {unit} 12', from 0 to 59."
        )
    return ",".join(numbers)


def parse_times_of_day(text: str) -> list[time]:
    """Return the times in "9am and 5:30pm", "17:00" or "noon"."""
    return [parse_time_of_day(item) for item in _split_items(text)]


def _split_items(text: str) -> list[str]:
    return re.split(r",? and | ?, ?", text)


def _split_range(text: str) -> list[str]:
    return re.split(r" to | through | ?- ?", text, maxsplit=1)


def _parse_day_range(text: str) -> str:
    if text == "weekend":
        raise ConfigurationError(
            "'weekend' is not an interval or a day: it could be once or twice. Name the days."
        )
    bounds = _split_range(text)
    if not all(end in DAY_NUMBERS for end in bounds):
        raise ConfigurationError(
            f"{text!r} is not an interval or a day of the week. Write one like '15 minutes', "
            "'2 weeks on friday', 'friday' or 'weekday'."
        )
    return "-".join(str(DAY_NUMBERS[bound]) for bound in bounds)


def _parse_day_of_month(text: str) -> str:
    text = text.removeprefix("the ")
    if text in ("last", "last day"):
        return "L"
    if text in ("first", "first day"):
        return "1"
    match = re.fullmatch(r"(?:days? )?([1-9]\d?)(?:st|nd|rd|th)?", text)
    if match is None:
        raise ConfigurationError(
            f"{text!r} is not a day of the month. Write one like 'the 2nd' or 'the last day'. "
            "For the first Monday, write cron: '0 9 * * mon#1'."
        )
    if int(match[1]) > _MIN_DAYS_IN_MONTH:
        raise ConfigurationError(
            f"{text!r} is not a day that every month has. Write 'on the 1st' to 'on the 28th', "
            "or 'on the last day'."
        )
    return match[1]


def parse_time_of_day(text: str) -> time:
    if text in _NAMED_TIMES:
        return _NAMED_TIMES[text]
    if match := _TIME.fullmatch(text):
        hour, minute, second = (int(part or 0) for part in match.group(1, 2, 3))
        meridiem = match[4]
        if meridiem and 1 <= hour <= 12:
            return time(hour % 12 + (12 if meridiem == "p" else 0), minute, second)
        if not meridiem and not match[2] and 1 <= hour <= 12:
            raise ConfigurationError(
                f"{text!r} is not a time of day without am or pm. Write '{hour}am' or '{hour}pm'."
            )
        if not meridiem and hour < 24:
            return time(hour, minute, second)
    raise ConfigurationError(
        f"{text!r} is not a time of day. Write one like '9am', '5:30pm' or '17:30'."
    )
