"""jobkit with its defaults, compared with other queues: one worker process, no-op jobs."""

from collections.abc import Iterator

from benchmarks.plan import DATABASES, Benchmark, Measurement, Store, Target, Trial, Unit

TITLES = {
    "drain": "Drain",
    "bulk": "Bulk enqueue",
    "single": "Single enqueue",
    "pickup": "Idle pickup",
}

POSTGRESQL_PEERS = ("PgQueuer", "Huey", "Procrastinate")
PEERS = {Store.SQLITE: ("Huey",), Store.POSTGRESQL: POSTGRESQL_PEERS, Store.MARIADB: ()}

TARGETS = {
    ("drain", Store.SQLITE): Target.at_least(6),
    ("drain", Store.POSTGRESQL): Target.at_least(2),
    ("bulk", Store.SQLITE): Target.at_least(10),
    ("bulk", Store.POSTGRESQL): Target.at_least(2),
    ("single", Store.SQLITE): Target.at_least(1),
    ("single", Store.POSTGRESQL): Target.at_least(2),
    ("pickup", Store.SQLITE): Target.at_most(0.1),
    ("pickup", Store.POSTGRESQL): Target.at_most(1),
}
REDIS_DRAIN_TARGETS = {"Dramatiq": Target.at_least(5), "Celery": Target.at_least(15)}

# About a second of work for each.
BACKLOGS = {
    "jobkit": 50_000,
    "Graphile": 50_000,
    "PgQueuer": 25_000,
    "Huey": 5000,
    "Dramatiq": 8000,
    "Celery": 3000,
    "Procrastinate": 1500,
}


def build_benchmarks() -> Iterator[Benchmark]:
    for case in TITLES:
        for store in DATABASES:
            baselines = [_build_measurement(case, store, peer) for peer in PEERS[store]]
            yield _build_benchmark(case, case, store, baselines, TARGETS.get((case, store)))

    remote = Store.REMOTE_POSTGRESQL
    baselines = [_build_measurement("drain", remote, peer) for peer in POSTGRESQL_PEERS]
    yield _build_benchmark("remote", "drain", remote, baselines, Target.at_least(1))

    for store in DATABASES:
        lower_bound = [_build_measurement("single", store, "driver")]
        yield _build_benchmark(
            "insert", "single", store, lower_bound, suffix=", compared with an INSERT"
        )

    trial = Trial("basics.measure_drain", Store.POSTGRESQL, (BACKLOGS["jobkit"], "no_history"))
    graphile = (_build_measurement("drain", Store.POSTGRESQL, "Graphile"),)
    title = "Drain, keeping no history"
    yield Benchmark("no-history", title, trial.measure("drain"), graphile, Target.at_least(1))

    yield from _build_redis_benchmarks()


def _build_redis_benchmarks() -> Iterator[Benchmark]:
    suffix = ", compared with Redis"
    for store in (Store.SQLITE, Store.POSTGRESQL):
        for peer, target in REDIS_DRAIN_TARGETS.items():
            baseline = _build_measurement("drain", Store.REDIS, peer)
            yield _build_benchmark("redis-drain", "drain", store, [baseline], target, suffix)
    for probe in ("bulk", "single", "pickup"):
        baselines = [_build_measurement(probe, Store.REDIS, peer) for peer in REDIS_DRAIN_TARGETS]
        for store in (Store.SQLITE, Store.POSTGRESQL):
            yield _build_benchmark(f"redis-{probe}", probe, store, baselines, suffix=suffix)


def _build_benchmark(
    case: str,
    probe: str,
    store: Store,
    baselines: list[Measurement],
    target: Target | None = None,
    suffix: str = "",
) -> Benchmark:
    unit = Unit.MILLISECONDS if probe == "pickup" else Unit.PER_SECOND
    subject = _build_measurement(probe, store, "jobkit")
    return Benchmark(case, TITLES[probe] + suffix, subject, tuple(baselines), target, unit)


def _build_measurement(probe: str, store: Store, backend: str) -> Measurement:
    arguments = (BACKLOGS[backend],) if probe == "drain" else ()
    return Trial(f"basics.measure_{probe}", store, arguments, backend).measure(probe)
