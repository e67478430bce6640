"""Async jobs: jobkit with default logging, compared with PgQueuer."""

from collections.abc import Iterator

from benchmarks.plan import Benchmark, Store, Target, Trial, Unit

JOB_COUNT = 10_000


def build_benchmarks() -> Iterator[Benchmark]:
    peer = Trial("async_jobs.measure_sleeps", Store.POSTGRESQL, (JOB_COUNT,), "PgQueuer")
    for store in (Store.SQLITE, Store.POSTGRESQL):
        trial = Trial("async_jobs.measure_sleeps", store, (JOB_COUNT,))
        title = f"{JOB_COUNT:,} jobs that each await one second"
        subject, baselines = trial.measure("duration"), (peer.measure("duration"),)
        yield Benchmark("sleeps", title, subject, baselines, Target.at_most(1), Unit.MILLISECONDS)
        yield Benchmark(
            "sleeps", "Threads while they wait", trial.measure("threads"), unit=Unit.COUNT
        )
