"""Dumps of each released format, and the job classes that they name. Both are frozen."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

from jobkit import Job, limits_concurrency, rate_limit, retry_on, unique
from jobkit.errors import Interrupt
from tests.sample import record_event


class Size(Enum):
    LARGE = "L"


@dataclass(frozen=True)
class Parcel:
    size: Size
    weight: Decimal


EVERY_TYPE = [
    *(None, True, 1, 2**70, 1.5, float("inf"), "é📨\0", "\ud800", b"\xff"),
    *((1,), {1}, frozenset({2}), {1: "a", "1": "b"}, {"$type": "x"}, range(1, 9, 2)),
    *(UUID(int=7), date(2027, 1, 5), time(4, 30), timedelta(days=1, microseconds=1), Path("a/b")),
    datetime(2027, 1, 5, 4, 30, tzinfo=UTC),
    datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    Parcel(Size.LARGE, Decimal("1.50")),
]


@retry_on(ConnectionError, wait=3600, attempts=2)
class StoredJob(Job):
    keep_result = True

    def perform(self, key, value=None):
        record_event("ran", key, metadata=self.metadata)
        if key in ("retrying", "failed"):
            raise ConnectionError("no route")
        return value


@limits_concurrency()
@rate_limit(1, per=60)
@unique()
class ControlledJob(StoredJob):
    pass


class SteppedJob(Job):
    def perform(self):
        self.step(lambda: record_event("ran", "first step"), name="first")

        @self.step(start=0)
        def second(step):
            record_event("cursor", step.cursor)
            if not step.resumed:
                step.set(7)
                raise Interrupt
