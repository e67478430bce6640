"""Every benchmark, by suite. A trial that several benchmarks share runs once."""

from benchmarks.suites import async_jobs, brokers, features, peers, records, scale, workflows

SUITES = {
    "records": list(records.build_benchmarks()),
    "peers": list(peers.build_benchmarks()),
    "workflows": list(workflows.build_benchmarks()),
    "async": list(async_jobs.build_benchmarks()),
    "features": list(features.build_benchmarks()),
    "scale": [*scale.build_benchmarks(), *workflows.build_scale_benchmarks()],
    "brokers": list(brokers.build_benchmarks()),
}
