"""Broker adapter overhead: Celery and RQ through jobkit, compared with direct use."""

from collections.abc import Iterator

from benchmarks.plan import Benchmark, Store, Target, Trial, Unit
from benchmarks.suites.peers import TITLES

# The baseline uses the same worker type as the adapter: Celery's prefork pool, RQ's SimpleWorker.
DRAINS = {"Celery": (3000, "default"), "RQ": (1000, "tuned")}


def build_benchmarks() -> Iterator[Benchmark]:
    for engine, drain in DRAINS.items():
        for probe, arguments in {"drain": drain, "single": (), "bulk": ()}.items():
            subject, baseline = (
                Trial(f"basics.measure_{probe}", Store.REDIS, arguments, backend).measure(probe)
                for backend in (f"jobkit_{engine}", engine)
            )
            title = f"{TITLES[probe]} through {engine}"
            yield Benchmark(f"broker-{probe}", title, subject, (baseline,), Target.at_least(0.8))
        for target in ("process", "worker"):
            trial = Trial(
                "reruns.measure_rerun", Store.REDIS, (target,), f"jobkit_{engine}", once=True
            )
            title = f"Rerun on {engine} after SIGKILL of the {target}"
            yield Benchmark("rerun", title, trial.measure("rerun"), unit=Unit.MILLISECONDS)
