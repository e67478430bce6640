"""A job that updates a record: jobkit with its defaults, compared with tuned peers."""

from collections.abc import Iterator

from benchmarks.plan import Benchmark, Store, Target, Trial

PEERS = {Store.SQLITE: ("Huey",), Store.POSTGRESQL: ("PgQueuer", "Huey")}
TARGET_RATIOS = {
    "plain": {Store.SQLITE: 1.5, Store.POSTGRESQL: 1.1},
    "transactional": {Store.SQLITE: 1.5 * 0.85, Store.POSTGRESQL: 1.1 * 0.85},
    "chunked": {Store.SQLITE: 10, Store.POSTGRESQL: 8},
}
# By workload: the title, the prefix of its cases, its job count, and its share of each target.
WORKLOADS = {
    "narrow": ("Record job", "record", 2000, 1),
    "wide": ("Wide record job", "wide", 1000, 0.8),
}


def build_benchmarks() -> Iterator[Benchmark]:
    for name, (title, prefix, job_count, target_share) in WORKLOADS.items():
        for store, peers in PEERS.items():
            baselines = tuple(
                Trial("records.measure_drain", store, (name, "plain", job_count), peer).measure(
                    "drain"
                )
                for peer in peers
            )
            for variant, ratios in TARGET_RATIOS.items():
                arguments = (name, variant, job_count * (5 if variant == "chunked" else 1))
                subject = Trial("records.measure_drain", store, arguments).measure("drain")
                target = Target.at_least(ratios[store] * target_share)
                yield Benchmark(
                    f"{prefix}-{variant}", f"{title}, {variant}", subject, baselines, target
                )
