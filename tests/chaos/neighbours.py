"""Healthy jobs beside jobs that misbehave. The faults come from the jobs themselves."""

from collections import Counter

from jobkit import perform_all_later
from tests.chaos.fault_injector import FaultInjector
from tests.chaos.neighbour_jobs import (
    BlockedJob,
    CancelledJob,
    EndlessRetryJob,
    HealthyJob,
    LargeArgumentJob,
    UnstorableErrorJob,
)
from tests.chaos.scenarios import PROGRESS_TIMEOUT, Scenario
from tests.sample import kit
from tests.sample.jobs.faulty import PoisonJob
from tests.support.waiting import wait_until

WEIGHTS_BY_DURATION = {0.002: 900, 0.05: 98, 2: 2}
MIN_RELATIVE_RATE = 0.5


class Neighbours(Scenario):
    """The same healthy jobs run alone, then beside faulty jobs, then beside crashing jobs too."""

    full_size = 10_000
    # The longest healthy jobs outlast this, which only a shutdown may enforce.
    config = {"JOBKIT_SHUTDOWN_TIMEOUT": 0.5}  # noqa: RUF012

    def run(self, server, scale):
        choices = WEIGHTS_BY_DURATION
        self.durations = self.random.choices(list(choices), list(choices.values()), k=self.size)
        injector = FaultInjector(self.environment, server, self.seed)
        injector.wait_for_boot()
        faulty_count = max(round(10 * scale), 1)
        time_alone, _ = self.run_round([])
        time_beside, start_counts = self.run_round(self.build_faulty_jobs(faulty_count))
        assert set(start_counts.values()) == {1}, start_counts.most_common(5)
        relative_rate = time_alone / time_beside
        assert relative_rate >= MIN_RELATIVE_RATE, (time_alone, time_beside)
        crashing_jobs = [PoisonJob(f"poison {number}") for number in range(faulty_count)]
        self.run_round([*self.build_faulty_jobs(faulty_count), *crashing_jobs])
        failures = Counter(job.job_class.rpartition(".")[2] for job in kit.query(state="failed"))
        assert failures == {
            "BlockedJob": 2 * faulty_count,
            "UnstorableErrorJob": 2 * faulty_count,
            "PoisonJob": faulty_count,
        }, failures
        assert kit.counts()["finished"] == 3 * self.size + 2 * 5 * faulty_count
        summary = f"each ran once at {relative_rate:.0%} of the rate alone, and survived crashes"
        return summary, injector

    def build_faulty_jobs(self, count):
        hang_modes = self.random.choices(("sleep", "socket"), k=count)
        return [
            *(cls(mode) for cls in (BlockedJob, CancelledJob) for mode in hang_modes),
            *(EndlessRetryJob() for _ in range(3 * count)),
            *(UnstorableErrorJob(1000) for _ in range(count)),
            *(LargeArgumentJob("x" * 900_000) for _ in range(5 * count)),
        ]

    def run_round(self, faulty_jobs):
        """Return the seconds that the healthy jobs took, and how often each one started."""
        environment = self.environment
        (environment.directory / "events").write_bytes(b"")
        jobs = [HealthyJob(number, seconds) for number, seconds in enumerate(self.durations)]
        for job in faulty_jobs:
            jobs.insert(self.random.randrange(self.size), job)
        kit.pause("default")
        perform_all_later(jobs)
        kit.resume("default")
        wait_until(
            lambda: len(set(environment.get_event_keys("end"))) == self.size,
            3 * PROGRESS_TIMEOUT,
            lambda: f"{kit.counts()}\n{environment.read_logs()}",
            interval=1,
        )
        for job in faulty_jobs:
            if isinstance(job, EndlessRetryJob):
                kit.cancel(job.job_id)
        self.wait_until_drained()
        starts, ends = environment.get_events("start"), environment.get_events("end")
        return ends[-1].at - starts[0].at, Counter(event.key for event in starts)
