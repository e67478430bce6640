"""Evaluates one cron expression in a time zone.

cronsim receives only naive local times. Given a zone, it skips or doubles a daily time that
has seconds, and can return a past time during a repeated hour.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from jobkit.config.cron import zones
from jobkit.config.cron.fields import FIELDS, WEEKDAY
from jobkit.config.cron.intervals import CalendarInterval
from jobkit.errors import ConfigurationError

_MAX_SEARCH_YEARS = 50


@dataclass(frozen=True, slots=True)
class Expression:
    """Six cron fields, seconds first."""

    fields: str
    is_interval: bool
    """An interval continues through a DST transition. A time of day fires once a day regardless."""
    calendar_interval: CalendarInterval | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse five or six fields."""
        fields = text.split()
        if len(fields) == 5:
            fields.insert(0, "0")
        if len(fields) != 6:
            raise ConfigurationError(
                f"cron has 5 fields, or 6 with seconds first, and this has {len(fields)}. "
                "Write it like '30 9 * * mon-fri'."
            )
        if (
            len(text.split()) == 6
            and fields[-1].isalpha()
            and fields[-1].lower()[:3] not in WEEKDAY.names
        ):
            raise ConfigurationError(
                f"{fields[-1]!r} is neither a day of the week nor a time zone like Europe/Berlin."
            )
        normalized = " ".join(f.normalize(text) for f, text in zip(FIELDS, fields, strict=True))
        _, minute, _, day, month, _ = fields
        try:
            parsed = CronSim(normalized, datetime.min)  # noqa: DTZ901
        except CronSimError:  # Each field is valid alone.
            raise ConfigurationError(
                f"{day!r} is not a possible day-of-month in the month {month!r}."
            ) from None
        return cls(normalized, is_interval=len(parsed.hours) == 24 or minute.startswith("*"))

    def get_next_tick(self, timestamp: int, zone: ZoneInfo) -> int | None:
        """Return the first tick strictly after `timestamp`, or None if there is none."""
        tick = self._find_tick(zones.to_local_time(timestamp, zone), timestamp, zone)
        fallback_at = zones.find_next_dst_fallback(timestamp, zone) if self.is_interval else None
        if fallback_at is not None and (tick is None or tick >= fallback_at):
            # Local times that have already passed are about to repeat.
            before_repeat = zones.to_local_time(fallback_at, zone) - timedelta(seconds=1)
            return self._find_tick(before_repeat, fallback_at - 1, zone)
        return tick

    def _find_tick(self, start: datetime, later_than: int, zone: ZoneInfo) -> int | None:
        return next((tick for tick in self._iterate_ticks(start, zone) if tick > later_than), None)

    def _iterate_ticks(self, start: datetime, zone: ZoneInfo) -> Iterator[int]:
        last_year = start.year + _MAX_SEARCH_YEARS
        for local_time in takewhile(lambda r: r.year <= last_year, CronSim(self.fields, start)):
            if self.calendar_interval and not self.calendar_interval.includes(local_time):
                continue
            if self.is_interval:
                yield from zones.to_timestamps(local_time, zone)
            else:
                yield zones.to_first_timestamp(local_time, zone)
