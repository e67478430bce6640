"""Intervals that no cron step expresses. They count from a fixed origin, so they need no state."""

from dataclasses import dataclass
from datetime import date
from typing import Literal
from zoneinfo import ZoneInfo

type CalendarUnit = Literal["day", "week", "month", "year"]


@dataclass(frozen=True, slots=True)
class FixedInterval:
    """Fires at each multiple of `seconds` since the epoch, in any time zone."""

    seconds: int

    def get_next_tick(self, timestamp: int, zone: ZoneInfo) -> int:
        return (timestamp // self.seconds + 1) * self.seconds


@dataclass(frozen=True, slots=True)
class CalendarInterval:
    """Selects the dates of one day, week, month or year in every `count`."""

    count: int
    unit: CalendarUnit

    def includes(self, day: date) -> bool:
        index = {
            "day": day.toordinal(),
            "week": day.toordinal() // 7,  # A week starts on Sunday.
            "month": day.year * 12 + day.month - 1,
            "year": day.year,
        }[self.unit]
        return index % self.count == 0
