"""The types that define a suite: a benchmark compares measurements, which come from trials."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self


class Store(StrEnum):
    SQLITE = "sqlite"
    POSTGRESQL = "postgresql"
    MARIADB = "mariadb"
    REDIS = "redis"
    REMOTE_POSTGRESQL = "postgresql+1ms"


DATABASES = (Store.SQLITE, Store.POSTGRESQL, Store.MARIADB)


class Unit(StrEnum):
    PER_SECOND = "/s"
    MILLISECONDS = " ms"
    MEBIBYTES = " MiB"
    PERCENT = "%"
    COUNT = ""


@dataclass(frozen=True)
class Trial:
    """One call of a probe, named as `module.function`. It yields a dict of metrics."""

    probe: str
    store: Store
    arguments: tuple[str | int, ...] = ()
    backend: str = "jobkit"
    once: bool = False  # Too long to repeat.

    def __str__(self) -> str:
        return " ".join(map(str, (self.backend, self.store, self.probe, *self.arguments)))

    def measure(self, metric: str, label: str = "") -> Measurement:
        return Measurement(self, metric, label or self.backend)


@dataclass(frozen=True)
class Measurement:
    trial: Trial
    metric: str
    label: str


@dataclass(frozen=True)
class Target:
    bound: float
    is_ceiling: bool

    @classmethod
    def at_least(cls, bound: float) -> Self:
        return cls(bound, is_ceiling=False)

    @classmethod
    def at_most(cls, bound: float) -> Self:
        return cls(bound, is_ceiling=True)

    def __str__(self) -> str:
        return f"{'≤' if self.is_ceiling else '≥'} {self.bound:.3g}"

    def is_met_by(self, value: float) -> bool:
        return value <= self.bound if self.is_ceiling else value >= self.bound


@dataclass(frozen=True)
class Benchmark:
    """One row of the report. With `baselines`, the target is for the ratio to the best of them."""

    case: str
    title: str
    subject: Measurement
    baselines: tuple[Measurement, ...] = ()
    target: Target | None = None
    unit: Unit = Unit.PER_SECOND

    @property
    def store(self) -> Store:
        return self.subject.trial.store

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        return (self.subject, *self.baselines)
