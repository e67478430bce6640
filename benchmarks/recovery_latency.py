"""Latency after a crash, a signal or an urgent job: `python -m benchmarks.recovery_latency`.

It drives the tests' sample app through the real command line, with default settings.
"""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from jobkit import perform_all_later
from tests.sample import kit
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.sample.jobs.faulty import HangJob
from tests.sample.jobs.flow_control import HundredPerSecondJob
from tests.support.environment import AppEnvironment
from tests.support.servers import MariaDB, Postgres

QUIET = ("--log-level", "warning")
SAMPLES = 5

type Scenario = Callable[[AppEnvironment], Iterator[float]]


def measure_killed_worker(environment: AppEnvironment) -> Iterator[float]:
    """A killed worker's job starts again"""
    environment.start_worker(*QUIET)
    for key in map(str, range(SAMPLES)):
        job = BarrierJob.perform_later(key)
        os.kill(environment.wait_for_event("start", key).pid, signal.SIGKILL)
        killed_at = time.time()
        yield environment.wait_for_event("start", key, times=2).at - killed_at
        environment.release_barrier(key)
        environment.wait_for_state(job, "finished")


def measure_restarted_supervisor(environment: AppEnvironment) -> Iterator[float]:
    """A killed supervisor's job starts again, from the restart"""
    supervisor = environment.start_worker(*QUIET)
    for key in map(str, range(SAMPLES)):
        job = BarrierJob.perform_later(key)
        environment.wait_for_event("start", key)
        supervisor.kill()
        launched_at, supervisor = time.time(), environment.start_worker(*QUIET)
        yield environment.wait_for_event("start", key, times=2).at - launched_at
        environment.release_barrier(key)
        environment.wait_for_state(job, "finished")


def measure_other_host(environment: AppEnvironment) -> Iterator[float]:
    """The same, from the kill, on another host (threshold 30 s)"""
    (other_directory := environment.directory / "other").mkdir()
    BarrierJob.perform_later()
    supervisor = environment.start_worker(*QUIET, TMPDIR=str(other_directory))
    environment.wait_for_event("start")
    supervisor.kill()
    killed_at = time.time()
    environment.start_worker(*QUIET)
    yield environment.wait_for_event("start", times=2, timeout=60).at - killed_at


def measure_term(environment: AppEnvironment) -> Iterator[float]:
    """TERM ends a supervisor whose job hangs (timeout 25 s)"""
    HangJob.perform_later("sleep")
    supervisor = environment.start_worker(*QUIET)
    environment.wait_for_event("start")
    signalled_at = time.time()
    supervisor.stop()
    yield time.time() - signalled_at


def measure_prefetch_release(environment: AppEnvironment) -> Iterator[float]:
    """Jobs prefetched behind a slow job start on another worker"""
    for sample in range(SAMPLES):
        (environment.directory / "events").unlink(missing_ok=True)
        kit.pause("default")
        perform_all_later([*map(EventJob, range(2000)), BarrierJob(), *map(EventJob, range(20))])
        workers = [environment.start_worker("--threads", "1", *QUIET) for _ in range(2)]
        environment.wait_for_state(EventJob.set(queue="other").perform_later(), "finished")
        kit.resume("default")
        environment.wait_for_count("finished", 2021 * (sample + 1) + sample)
        yield environment.get_events("ran")[-1].at - environment.get_events("start")[0].at
        environment.release_barrier()
        for worker in workers:
            worker.stop()
        (environment.directory / "barrier.released").unlink()


def measure_urgent_job(environment: AppEnvironment) -> Iterator[float]:
    """An urgent job overtakes a backlog of 100,000"""
    perform_all_later(map(EventJob, range(150_000)))
    environment.start_worker(*QUIET)
    environment.wait_for_event("ran")
    sent = {}
    for sample in range(SAMPLES):
        time.sleep(0.1)
        sent[f"urgent {sample}"] = time.time()
        job = EventJob.set(priority=-1).perform_later(f"urgent {sample}")
    environment.wait_for_state(job, "finished")
    yield from (
        event.at - sent[event.key] for event in environment.get_events() if event.key in sent
    )


def measure_rate_window(environment: AppEnvironment) -> Iterator[float]:
    """100 more jobs start under `@rate_limit(100, per=1)`, on four processes (the mean)"""
    environment.start_worker("--processes", "4", *QUIET)
    perform_all_later(HundredPerSecondJob("key") for _ in range(800))
    environment.wait_for_count("finished", 800)
    start_times = sorted(event.at for event in environment.get_events("start"))
    yield (start_times[-1] - start_times[99]) / 7


SCENARIOS: list[Scenario] = [
    measure_killed_worker,
    measure_restarted_supervisor,
    measure_other_host,
    measure_term,
    measure_prefetch_release,
    measure_urgent_job,
    measure_rate_window,
]


def main() -> None:
    selected = [
        scenario for scenario in SCENARIOS if scenario.__name__ in sys.argv[1:] or not sys.argv[1:]
    ]
    print("| Seconds until | SQLite | PostgreSQL | MariaDB |\n|-|-:|-:|-:|")
    with Postgres() as postgres, MariaDB() as mariadb:
        for scenario in selected:
            maximums = [
                _measure_maximum(scenario, s and s.create_database())
                for s in (None, postgres, mariadb)
            ]
            print(
                f"| {scenario.__doc__} | {' | '.join(f'{w:.3f}' for w in maximums)} |", flush=True
            )


def _measure_maximum(scenario: Scenario, url: str | None) -> float:
    with (
        tempfile.TemporaryDirectory() as directory,
        AppEnvironment(Path(directory), url or f"sqlite:///{directory}/app.db") as environment,
    ):
        return max(scenario(environment))


if __name__ == "__main__":
    main()
