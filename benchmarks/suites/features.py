"""Each of jobkit's features, compared with plain jobs on the same database."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.plan import DATABASES, Benchmark, Store, Target, Trial, Unit

PLAIN_BACKLOG = 50_000
OPERATIONS = {"drain": "drain", "bulk": "bulk enqueue", "single": "single enqueue"}
FLOW_CONTROL = Target.at_least(0.2)
HALF_RATE = Target.at_least(0.5)


class Feature(NamedTuple):
    workload: str
    title: str
    backlog: int
    metrics: tuple[str, ...] = tuple(OPERATIONS)
    drain_target: Target | None = None


FEATURES = (
    Feature("records", "A record as argument", 3000),
    Feature("large", "10 KB of arguments", 2000),
    Feature("callbacks", "Six callbacks", 20_000),
    Feature("retries", "One retry each", 3000, ("drain",)),
    Feature("queues", "50 queues, wildcards, one paused", 20_000, ("drain",)),
    Feature("limited", "Limits on 1,000 keys", 10_000, drain_target=FLOW_CONTROL),
    Feature("unique", "Unique jobs", 10_000, drain_target=FLOW_CONTROL),
    Feature("few_tenants", "Fair share among 10 keys", 50_000, drain_target=HALF_RATE),
    Feature("many_tenants", "Fair share among 100,000 keys", 100_000, drain_target=HALF_RATE),
    Feature("batches", "Batches of 100", 10_000, ("drain", "bulk"), FLOW_CONTROL),
    Feature("transactional", "Transactional, saving a row", 1500, ("drain",)),
    Feature("checkpoints", "10 empty checkpoints", 2000, ("drain",)),
    Feature("saving_checkpoints", "10 checkpoints, each saving a row", 150, ("drain",)),
    Feature("logged", "Default logging", 50_000, drain_target=HALF_RATE),
)


def build_benchmarks() -> Iterator[Benchmark]:
    for store in DATABASES:
        yield from _build_throughput_benchmarks(store)
        yield from _build_waiting_benchmarks(store)
        yield from _build_producer_benchmarks(store)
    yield from _build_adapter_benchmarks()


def build_workload_trial(store: Store, name: str = "plain", *, once: bool = False) -> Trial:
    return Trial("features.measure_throughput", store, (name, PLAIN_BACKLOG), once=once)


def _build_throughput_benchmarks(store: Store) -> Iterator[Benchmark]:
    for feature in FEATURES:
        trial = Trial("features.measure_throughput", store, (feature.workload, feature.backlog))
        for metric in feature.metrics:
            has_target = metric == "drain" and store is not Store.MARIADB
            yield Benchmark(
                feature.workload.replace("_", "-"),
                f"{feature.title}: {OPERATIONS[metric]}",
                trial.measure(metric),
                (build_workload_trial(store).measure(metric, "plain"),),
                feature.drain_target if has_target else None,
            )


def _build_waiting_benchmarks(store: Store) -> Iterator[Benchmark]:
    plain = build_workload_trial(store)
    due = Trial("features.measure_due_drain", store, (100_000,)).measure("drain")
    yield Benchmark("due", "100,000 due at once: drain", due, (plain.measure("drain", "plain"),))
    yield Benchmark(
        "blocked",
        "With 100,000 blocked on one key: drain",
        build_workload_trial(store, "blocked").measure("starts"),
        (plain.measure("starts", "plain"),),
        Target.at_least(0.9),
    )
    for metric in ("median", "slowest"):
        delay = Trial("features.measure_slot_handoff", store).measure(metric)
        title = f"A freed slot is taken: {metric}"
        yield Benchmark("freed-slot", title, delay, (), Target.at_most(50), Unit.MILLISECONDS)


def _build_producer_benchmarks(store: Store) -> Iterator[Benchmark]:
    commits = Trial("features.measure_commits", store)
    yield Benchmark(
        "in-transaction",
        "Enqueue in an app transaction: commits",
        commits.measure("with_job"),
        (commits.measure("without_job", "no job"),),
    )
    for command in ("enqueue", "status", "list", "cancel"):
        duration = Trial("features.measure_commands", store, (10_000,)).measure(command)
        yield Benchmark(
            "cli", f"`jobkit {command}` on 10,000 jobs", duration, unit=Unit.MILLISECONDS
        )


def _build_adapter_benchmarks() -> Iterator[Benchmark]:
    """They do not use the app's database, so one store is enough."""
    store = Store.SQLITE
    trials = {
        "async": Trial("adapters.measure_in_process", store, ("async",)),
        "inline": Trial("adapters.measure_in_process", store, ("inline",)),
        "test": Trial("adapters.measure_test_adapter", store),
    }
    plain = build_workload_trial(store).measure("single", "plain single enqueue")
    for name, trial in trials.items():
        yield Benchmark(
            name, f"`{name}` adapter: enqueue and run", trial.measure("drain"), (plain,)
        )
