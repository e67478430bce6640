import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil
from flask import Flask
from sqlalchemy import select

from benchmarks.admin import FanoutWorkflow, create_app, kit
from benchmarks.admin.seed import ENDED, FAILED, READY, seed_tables
from benchmarks.plan import DATABASES, Store
from benchmarks.stores import Stores
from jobkit.adapters.stored import get_store
from jobkit.admin.status import read_status
from jobkit.core.app_state import AppState
from jobkit.store import migrations
from jobkit.store.schema import history
from tests.support.waiting import wait_until

JOBKIT = [sys.executable, "-m", "jobkit", "--app", "benchmarks.admin"]
REPEATS = 5
CHILD_COUNT = 100_000
GROUP = "state=failed&class=benchmarks.admin.NoOpJob&error=shop.GatewayError3&exact=1"
PAGES = {
    "Overview, last hour": "/",
    "Overview, last day": "/?period=day",
    "Finished jobs": "/jobs?state=finished",
    "Finished jobs, 12 hours back": "/jobs?state=finished&until=12h",
    "Finished jobs, a filter that none matches": "/jobs?state=finished&class=Absent",
    "Ready jobs": "/jobs?state=ready",
    "Ready jobs, a filter that none matches": "/jobs?state=ready&class=Absent",
    "Failed jobs of one class": "/jobs?state=failed&class=benchmarks.admin.NoOpJob",
    "Failures by cause": "/failures",
    "The jobs of one cause": f"/jobs?{GROUP}",
    "The confirmation page for retrying them": f"/matching/retry?{GROUP}",
    "Search for a record": "/search?q=Order:70001",
    "Search for a record that no job has": "/search?q=Order:0000",
    "Search for a number": "/search?q=700004",
    "Search for a common string": "/search?q=EUR",
    "Search for part of a message": "/search?q=payment+p550000",
    "Search for text that nothing has": "/search?q=absent",
    "Classes, last hour": "/classes",
    "Classes, last day": "/classes?period=day",
    "One class": "/class?name=shop.jobs.Step3Job",
    "One job": "/jobs/10000011-0000-7000-8000-000000000000",
    **{name.title(): f"/{name}" for name in ("queues", "workers", "schedules", "batches")},
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.admin")
    parser.add_argument("stores", nargs="*", choices=DATABASES)
    for name in parser.parse_args().stores or DATABASES:
        with _create_seeded_app(Store[name.upper()]) as app:
            print(f"\n{name}, at a load average of {os.getloadavg()[0]:.1f}", flush=True)
            _measure_reads(app)
            _measure_retry(app.extensions["jobkit"])
            _measure_workflow(app)


@contextmanager
def _create_seeded_app(kind: Store) -> Iterator[Flask]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Stores() as stores,
        stores.create_empty(kind, Path(directory)) as urls,
    ):
        os.environ.update(BENCH_DIRECTORY=directory, BENCH_URL=urls.producer)
        app = create_app()
        with app.app_context():
            store = app.extensions["jobkit"].adapter.store
            with store.connect() as connection:
                migrations.create_tables(connection)
                with store.atomic(connection):
                    seed_tables(connection)
                if kind is Store.POSTGRESQL:  # As autovacuum would have, in 23 hours.
                    connection.exec_driver_sql("VACUUM ANALYZE")
                elif kind is Store.MARIADB:
                    # The other two read through the operating system's cache, and InnoDB does not.
                    connection.exec_driver_sql(f"SET GLOBAL innodb_buffer_pool_size = {2**31}")
                    connection.exec_driver_sql(f"ANALYZE TABLE {history.name}")
            yield app
            kit.close()


def _measure_reads(app: Flask) -> None:
    print(f"{'':44}{'median':>10}{'slowest':>10}")
    for name, path in PAGES.items():
        _print_times(name, partial(_get_page, app, path))
    _print_times("The queries of jobkit status", partial(read_status, app.extensions["jobkit"]))
    _print_times("kit.counts(), exact", kit.counts)


def _measure_workflow(app: Flask) -> None:
    job_id = FanoutWorkflow.perform_later(CHILD_COUNT).job_id
    for children, queues in (("waiting", "workflows"), ("finished", "default,workflows")):
        command = [*JOBKIT, "work", "--drain", "--log-level", "error", "--queues", queues]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        pages = {"A workflow": f"/jobs/{job_id}", "Its list": f"/children/{job_id}?position=1"}
        for name, path in pages.items():
            _print_times(
                f"{name}, {CHILD_COUNT:,} {children} children", partial(_get_page, app, path)
            )


def _get_page(app: Flask, path: str) -> None:
    if (response := app.test_client().get(path)).status_code != 200:
        raise SystemExit(f"{path} answered {response.status}.")


def _print_times(name: str, read: Callable[[], object]) -> None:
    times = [_time_call(read) for _ in range(REPEATS)]
    print(f"{name:44}{statistics.median(times):7.0f} ms{max(times):7.0f} ms", flush=True)


def _time_call(work: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    work()
    return (time.perf_counter() - started_at) * 1000


def _measure_retry(app_state: AppState) -> None:
    """The whole command, from its start to its exit, while a worker drains the ready jobs."""
    started = time.time()
    command = [*JOBKIT, "work", "--processes", "1", "--log-level", "error"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as worker:
        try:
            wait_until(lambda: _get_finish_times(app_state, started, time.time()), 60, interval=0.2)
            started_at, peak = time.time(), 0
            with psutil.Popen([*JOBKIT, "retry", "--all", "--yes"]) as retry:
                while retry.poll() is None:
                    peak = max(peak, retry.memory_info().rss)
                    time.sleep(0.02)
            ended_at = time.time()
        finally:
            worker.terminate()
    counts = kit.counts()
    if counts["failed"] or sum(counts.values()) != ENDED + READY:
        raise SystemExit(f"Jobs were skipped, lost or duplicated: {counts}")
    times = _get_finish_times(app_state, started_at, ended_at)
    pause = max(later - earlier for earlier, later in pairwise([started_at, *times, ended_at]))
    print(
        f"Retrying {FAILED:,} took {ended_at - started_at:.1f} s and {peak / 1e6:.0f} MB. "
        f"Meanwhile the worker finished {len(times):,} jobs, pausing for at most {pause:.2f} s."
    )


def _get_finish_times(app_state: AppState, since: float, until: float) -> list[float]:
    at = history.c.finished_at
    finished = select(at).where(history.c.state == "finished", at.between(since, until))
    with get_store(app_state).connect() as connection:
        return list(connection.scalars(finished.order_by(at)))


if __name__ == "__main__":
    main()
