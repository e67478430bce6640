"""A schedule and its ticks."""

import math
import re
import time
from dataclasses import dataclass, field
from typing import Self
from zoneinfo import ZoneInfo

from jobkit.config.cron.english import translate_phrase
from jobkit.config.cron.expression import Expression
from jobkit.config.cron.intervals import FixedInterval
from jobkit.config.cron.zones import find_zone
from jobkit.errors import ConfigurationError

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
MAX_SCHEDULE_LENGTH = 1000

_TRAILING_ZONE = re.compile(
    r",? (?:in |on )?(utc|gmt|(?!(?:mon|tue|wed|thu|fri|sat|sun)/)[a-z]+(?:/[a-z][\w+-]*)+)$",
    re.IGNORECASE,
)
# "EST" usually means America/New_York, including its DST, so no abbreviation or offset is read.
_TRAILING_ZONE_ABBREVIATION = re.compile(
    r" (?!last$)([a-z]{1,2}[sd]t|[cemp]t|[cew]et|z|[+-]\d\d:?\d\d|(?:utc|gmt)[+-][\d:]+)$",
    re.IGNORECASE,
)
_CRON_START = re.compile(r"[\d*?/](?!.*\bevery\b)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Schedule:
    """A recurring schedule. Timestamps are epoch seconds, and ticks are whole seconds."""

    text: str
    zone: ZoneInfo
    _rules: tuple[Expression | FixedInterval, ...] = field(repr=False)

    @classmethod
    def parse(cls, text: str, zone: ZoneInfo) -> Self:
        """Parse cron or English, or raise `ConfigurationError`. A zone in `text` wins."""
        if not isinstance(text, str):
            raise ConfigurationError(
                f"A schedule is text such as 'every 15 minutes', not {type(text).__name__}."
            )
        if len(text) > MAX_SCHEDULE_LENGTH:
            raise ConfigurationError(
                f"A schedule has at most {MAX_SCHEDULE_LENGTH} characters; got {len(text)}."
            )
        try:
            body = " ".join(text.split())
            if zone_match := _TRAILING_ZONE.search(body):
                body, zone = body[: zone_match.start()], find_zone(zone_match[1])
            rules = tuple(_parse_rules(body))
            if any(rule.get_next_tick(int(time.time()), zone) is None for rule in rules):
                raise ConfigurationError("it never fires: DST skips each of its times.")
        except ConfigurationError as error:
            raise ConfigurationError(f"Cannot use the schedule {text!r}: {error}") from None
        return cls(text, zone, rules)

    def get_next_tick(self, timestamp: float) -> float:
        """Return the first tick strictly after `timestamp`."""
        ticks = (rule.get_next_tick(math.floor(timestamp), self.zone) for rule in self._rules)
        return float(min((tick for tick in ticks if tick is not None), default=math.inf))

    def get_latest_tick(self, timestamp: float) -> float:
        """Return the last tick at or before `timestamp`, by binary search."""
        lookback = 1
        while (tick := self.get_next_tick(timestamp - lookback)) > timestamp:
            lookback *= 8

        upper_bound = timestamp  # No tick lies above it and at or before `timestamp`.
        while (next_tick := self.get_next_tick(tick)) <= timestamp:
            middle = (next_tick + upper_bound) / 2
            if (probe := self.get_next_tick(middle)) <= timestamp:
                tick = probe
            else:
                tick, upper_bound = next_tick, middle
        return tick


def _parse_rules(body: str) -> list[Expression | FixedInterval]:
    if abbreviation := _TRAILING_ZONE_ABBREVIATION.search(body):
        raise ConfigurationError(
            f"{abbreviation[1]!r} does not say whether DST applies. "
            "Name a time zone like America/New_York."
        )
    if body.startswith("@"):
        if body.lower() not in _MACROS:
            raise ConfigurationError(f"use one of {', '.join(_MACROS)}, on its own.")
        return [Expression.parse(_MACROS[body.lower()])]
    return [Expression.parse(body)] if _CRON_START.match(body) else translate_phrase(body)
