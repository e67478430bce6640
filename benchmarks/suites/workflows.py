"""Workflows: jobkit with its defaults, compared with tuned peers, and with itself at scale."""

from collections.abc import Iterator

from benchmarks.plan import Benchmark, Store, Target, Trial, Unit
from benchmarks.suites.features import PLAIN_BACKLOG, build_workload_trial

STEP_TARGETS = {Store.SQLITE: ("DBOS", 5), Store.POSTGRESQL: ("Absurd", 3)}
NO_SLOWER = Target.at_least(0.9)  # Allows for noise.


def build_benchmarks() -> Iterator[Benchmark]:
    for store in STEP_TARGETS:
        yield from _build_peer_benchmarks(store)
        resumption = Trial("suspension.measure_resumption", store)
        for metric, cause in {"child": "a child's end", "event": "an event"}.items():
            title, subject = f"Resumption after {cause}", resumption.measure(metric)
            yield Benchmark("resumption", title, subject, (), Target.at_most(20), Unit.MILLISECONDS)


def build_scale_benchmarks() -> Iterator[Benchmark]:
    for store in STEP_TARGETS:
        large, small = (Trial("workflows.measure_fan_out", store, (n,)) for n in (100_000, 10_000))
        baselines = (small.measure("children", "10,000"),)
        yield Benchmark(
            "large-fan-out", "Fan-out of 100,000", large.measure("children"), baselines, NO_SLOWER
        )

        history = Trial("suspension.measure_long_history", store, (10_000,))
        baselines = (history.measure("early", "step 100"),)
        yield Benchmark(
            "long-history", "Step 10,000", history.measure("late"), baselines, NO_SLOWER
        )

        trial = Trial("suspension.measure_with_suspended", store, (10**6, PLAIN_BACKLOG), once=True)
        baselines = (build_workload_trial(store).measure("starts", "plain"),)
        title = "With 1,000,000 suspended workflows"
        yield Benchmark(
            "suspended",
            f"{title}: drain",
            trial.measure("starts"),
            baselines,
            Target.at_least(0.85),
        )
        yield Benchmark(
            "suspended",
            f"{title}: idle CPU",
            trial.measure("cpu"),
            (),
            Target.at_most(1),
            Unit.PERCENT,
        )


def _build_peer_benchmarks(store: Store) -> Iterator[Benchmark]:
    peer, ratio = STEP_TARGETS[store]
    subject, baseline = (
        Trial("workflows.measure_steps", store, (500,), backend).measure("steps")
        for backend in ("jobkit", peer)
    )
    yield Benchmark("steps", "Sequential steps", subject, (baseline,), Target.at_least(ratio))

    backends = {"jobkit": store, "Celery": Store.REDIS}
    subject, baseline = (
        Trial("workflows.measure_fan_out", backend_store, (2000,), backend).measure("children")
        for backend, backend_store in backends.items()
    )
    yield Benchmark("fan-out", "Fan-out of 2,000", subject, (baseline,), Target.at_least(10))

    subject, baseline = (
        Trial("workflows.measure_latency", backend_store, (), backend).measure("latency")
        for backend, backend_store in backends.items()
    )
    title, target = "One workflow of 10 steps, idle worker", Target.at_most(0.5)
    yield Benchmark("latency", title, subject, (baseline,), target, Unit.MILLISECONDS)
