"""Thread and core utilisation, and speed and memory with a million jobs."""

from collections.abc import Iterator

from benchmarks.plan import DATABASES, Benchmark, Store, Target, Trial, Unit
from benchmarks.suites.features import PLAIN_BACKLOG, build_workload_trial

MAX_SLOWDOWN = Target.at_least(0.75)
MAX_MEMORY_GROWTH = Target.at_most(8)  # The size of one pointer for each of a million jobs.


def build_benchmarks() -> Iterator[Benchmark]:
    for store in DATABASES:
        yield from _build_utilisation_benchmarks(store)
        yield from _build_backlog_benchmarks(store)
        yield from _build_footprint_benchmarks(store)
    yield _build_snapshot_benchmark()


def _build_utilisation_benchmarks(store: Store) -> Iterator[Benchmark]:
    for probe, jobs in {"even_sleeps": "10 ms jobs", "mixed_sleeps": "1 ms and 1 s jobs"}.items():
        busy = Trial(f"resources.measure_{probe}", store).measure("busy")
        title = f"50 threads busy with {jobs}"
        yield Benchmark("threads", title, busy, (), Target.at_least(90), Unit.PERCENT)

    one, two = (Trial("resources.measure_cpu_bound", store, (processes,)) for processes in (1, 2))
    yield Benchmark(
        "processes",
        "CPU-bound jobs on two processes",
        two.measure("drain"),
        (one.measure("drain", "one process"),),
        Target.at_least(1.8),
    )


def _build_backlog_benchmarks(store: Store) -> Iterator[Benchmark]:
    plain = (build_workload_trial(store).measure("starts", "plain"),)
    million = Trial("backlog.measure_million", store, (PLAIN_BACKLOG,), once=True)
    future = build_workload_trial(store, "future", once=True).measure("starts")
    yield Benchmark("future", "Drain with 1,000,000 future jobs", future, plain, MAX_SLOWDOWN)
    for metric, title in {
        "backlog": "Drain of a backlog of 1,000,000",
        "finished": "Drain with 1,000,000 finished jobs",
    }.items():
        yield Benchmark("million", title, million.measure(metric), plain, MAX_SLOWDOWN)
    for metric, title in {
        "enqueue_growth": "Memory growth, enqueueing 1,000,000",
        "drain_growth": "Memory growth, draining 1,000,000",
    }.items():
        yield Benchmark(
            "million", title, million.measure(metric), (), MAX_MEMORY_GROWTH, Unit.MEBIBYTES
        )


def _build_footprint_benchmarks(store: Store) -> Iterator[Benchmark]:
    idle = Trial("resources.measure_idle", store)
    for metric, title in {
        "process": "Memory added to the app's: largest process",
        "tree": "Memory added to the app's: with the supervisor",
    }.items():
        yield Benchmark("idle", title, idle.measure(metric), (), Target.at_most(15), Unit.MEBIBYTES)
    yield Benchmark(
        "idle", "Idle use of a core", idle.measure("cpu"), (), Target.at_most(1), Unit.PERCENT
    )


def _build_snapshot_benchmark() -> Benchmark:
    held, free = (
        Trial("backlog.measure_snapshot", Store.POSTGRESQL, (200_000, h)) for h in (True, False)
    )
    return Benchmark(
        "snapshot",
        "Drain of 200,000 under an old snapshot",
        held.measure("starts"),
        (free.measure("starts", "no snapshot"),),
        MAX_SLOWDOWN,
    )
