"""Runs a workload while killing, freezing and restarting what it runs on. See `bin/chaos`.

To add a workload, subclass `scenarios.Scenario` in a new module of this package, and define
`full_size`, `enqueue_jobs` and `check_results`.
"""
