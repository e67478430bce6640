"""Reduce a benchmark's samples to medians, ranges, a ratio and the target's status."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from statistics import median
from typing import Self

from benchmarks.plan import Benchmark, Unit
from benchmarks.runner import Results


@dataclass(frozen=True)
class SampleRange:
    median: float
    low: float
    high: float

    @classmethod
    def from_samples(cls, samples: Sequence[float]) -> Self:
        return cls(median(samples), min(samples), max(samples))

    @classmethod
    def from_ratio(cls, samples: Sequence[float], baseline_samples: Sequence[float]) -> Self:
        """The ratio of the medians, within the range of the ratios of each round."""
        by_round = [
            sample / other for sample, other in zip(cycle(samples), baseline_samples, strict=False)
        ]
        return cls(median(samples) / median(baseline_samples), min(by_round), max(by_round))


@dataclass(frozen=True)
class Row:
    """A benchmark's result. A field is `None` if it does not apply or a trial did not run."""

    case: str
    title: str
    store: str
    unit: str
    value: SampleRange | None
    baselines: dict[str, SampleRange]
    best_baseline: str | None
    ratio: SampleRange | None
    target: str | None
    met: bool | None


def summarise(benchmark: Benchmark, results: Results) -> Row:
    samples = results.get_samples(benchmark.subject)
    baselines = {m.label: values for m in benchmark.baselines if (values := results.get_samples(m))}
    value = SampleRange.from_samples(samples) if samples else None
    best_baseline = ratio = None
    if baselines and len(baselines) == len(benchmark.baselines):  # A ratio needs all.
        best = max if benchmark.unit is Unit.PER_SECOND else min
        best_baseline = best(baselines, key=lambda label: median(baselines[label]))
        ratio = SampleRange.from_ratio(samples, baselines[best_baseline]) if samples else None
    target, compared_range = benchmark.target, ratio if benchmark.baselines else value
    return Row(
        case=benchmark.case,
        title=benchmark.title,
        store=benchmark.store,
        unit=benchmark.unit,
        value=value,
        baselines={label: SampleRange.from_samples(values) for label, values in baselines.items()},
        best_baseline=best_baseline,
        ratio=ratio,
        target=f"{target}{'x' if benchmark.baselines else benchmark.unit}" if target else None,
        met=target.is_met_by(compared_range.median) if target and compared_range else None,
    )
