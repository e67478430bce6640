"""Each scenario enqueues jobs, lists its faults, and checks the results."""

import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import accumulate

from sqlalchemy import func, select

from jobkit import StoreError, perform_all_later
from jobkit.store import maintenance, schema
from tests.chaos.fault_injector import ALIVE_THRESHOLD, FaultInjector
from tests.sample import Account, Item, db, kit
from tests.sample.jobs.basic import EventJob
from tests.sample.jobs.checkpointed import ImportJob, TransferJob
from tests.sample.jobs.faulty import PoisonJob, ShortJob
from tests.sample.jobs.flow_control import LimitOneJob, LimitThreeJob
from tests.support.waiting import wait_until

PROGRESS_TIMEOUT = 90  # Seconds without a new event.
SCENARIOS = {}


class Scenario:
    """A subclass with a `full_size` is a workload of `bin/chaos`, under its name in lower case."""

    full_size: int
    events_per_unit = 1  # How many `record_event` calls one unit of `size` makes.
    targets_running_job = False
    databases = ("sqlite", "postgresql", "mariadb")
    config = {"JOBKIT_ALIVE_THRESHOLD": ALIVE_THRESHOLD}  # noqa: RUF012

    def __init_subclass__(cls):
        if hasattr(cls, "full_size"):
            SCENARIOS[cls.__name__.lower()] = cls

    def __init__(self, environment, size, seed):
        self.environment, self.size, self.seed = environment, size, seed
        self.random = random.Random(seed)

    def run(self, server, scale):
        """Return the summary of `check_results`, and the `FaultInjector`."""
        self.enqueue_jobs()
        faults = [
            fault
            for fault, count in self.get_fault_counts(scale).items()
            for _ in range(count)
            if server or fault != "restart database"
        ]
        injector = FaultInjector(self.environment, server, self.seed)
        self._inject_until_drained(injector, faults)
        db.session.remove()
        db.engine.dispose()
        return self.check_results(injector), injector

    def _inject_until_drained(self, injector, faults):
        """Inject each fault at a random event count, so that all occur while jobs are running."""
        environment, rng = self.environment, random.Random(self.seed)
        rng.shuffle(faults)
        earliest = 0.1 if self.targets_running_job else 0.01
        expected = self.size * self.events_per_unit
        thresholds = sorted(rng.uniform(earliest, 0.8) * expected for _ in faults)
        plan = list(zip(thresholds, faults, strict=True))
        (environment.directory / "events").touch()
        event_count, progress_at, next_check_at = 0, time.monotonic(), 0
        with (environment.directory / "events").open("rb") as events:
            while True:
                time.sleep(0.005)
                injector.restore_processes()
                if new_count := events.read().count(b"\n"):
                    event_count, progress_at = event_count + new_count, time.monotonic()
                if plan and event_count >= plan[0][0]:
                    pid = environment.get_events()[-1].pid if self.targets_running_job else None
                    if injector.inject_fault(plan[0][1], pid):
                        del plan[0]
                are_faults_over = not plan and injector.has_no_active_fault()
                if are_faults_over and time.monotonic() > max(next_check_at, progress_at + 0.2):
                    next_check_at = time.monotonic() + 0.2
                    if self.is_drained():
                        return
                assert time.monotonic() - progress_at < PROGRESS_TIMEOUT, self.describe_state()

    def is_drained(self):
        with suppress(StoreError):
            store = self.environment.app_state.adapter.store
            return maintenance.is_drained(store, lambda queue: True) and not any(
                kit.counts()[state] for state in ("scheduled", "blocked")
            )
        return False

    def wait_until_drained(self):
        wait_until(self.is_drained, PROGRESS_TIMEOUT, self.describe_state, interval=0.2)

    def describe_state(self):
        return f"No progress at {kit.counts()}\n{self.environment.read_logs()}"

    def get_fault_counts(self, scale):
        counts = {"kill worker": 38, "kill supervisor": 12, "freeze": 6, "restart database": 5}
        return {fault: max(round(count * scale), 1) for fault, count in counts.items()}

    def check_each_job_ended_once(self, finished, failed=0):
        counts = {state: count for state, count in kit.counts().items() if count}
        assert counts == {"finished": finished} | ({"failed": failed} if failed else {}), counts
        distinct = select(func.count(schema.history.c.job_id.distinct()))
        assert db.session.scalar(distinct) == finished + failed


class Jobs(Scenario):
    """Plain jobs, among them a few that kill their own process."""

    full_size = 100_000
    poison_count = 2

    def enqueue_jobs(self):
        jobs = [ShortJob(number) for number in range(self.size)]
        for poison in range(self.poison_count):
            jobs.insert(self.random.randrange(self.size), PoisonJob(poison))
        perform_all_later(jobs)

    def check_results(self, injector):
        self.check_each_job_ended_once(self.size, self.poison_count)
        assert {job.job_class for job in kit.query(state="failed")} == {PoisonJob._definition.name}
        assert max(Counter(self.environment.get_event_keys("start")).values()) <= 5
        return self.check_runs()

    def check_runs(self):
        runs = Counter(self.environment.get_event_keys("ran"))
        assert runs.keys() == set(range(self.size))
        return f"none lost, {sum(count > 1 for count in runs.values())} ran more than once"


class Batch(Jobs):
    def enqueue_jobs(self):
        callbacks = {
            name: EventJob.set(queue="end").build(name)
            for name in ("on_success", "on_failure", "on_finish")
        }
        self.batch = kit.batch(map(ShortJob, range(self.size)), **callbacks)

    def check_results(self, injector):
        self.check_each_job_ended_once(self.size + 2)
        last_member = db.session.scalar(
            select(func.max(schema.history.c.finished_at)).where(
                schema.history.c.queue == "default"
            )
        )
        callbacks = [
            event for event in self.environment.get_events("ran") if isinstance(event.key, str)
        ]
        assert {event.key for event in callbacks} == {"on_success", "on_finish"}
        assert min(event.at for event in callbacks) > last_member
        assert set(self.environment.get_event_keys("ran")) >= set(range(self.size))
        return "each callback enqueued once, after the last member"


class Transfers(Scenario):
    full_size = 10_000

    def enqueue_jobs(self):
        perform_all_later(self.build_transfers())

    def build_transfers(self):
        db.session.add_all(Account(id=number) for number in range(1, 101))
        db.session.commit()
        self.expected = dict.fromkeys(range(1, 101), 0)
        jobs = []
        for _ in range(self.size):
            source, target = self.random.sample(range(1, 101), 2)
            amount = self.random.randrange(1, 1000)
            self.expected[source] -= amount
            self.expected[target] += amount
            jobs.append(TransferJob(source, target, amount))
        return jobs

    def check_results(self, injector):
        self.check_each_job_ended_once(self.size)
        assert dict(db.session.execute(select(Account.id, Account.balance)).all()) == self.expected
        rollback_count = len(self.environment.get_events("ran")) - self.size
        return f"every balance exact, {rollback_count} runs rolled back"


class Import(Scenario):
    full_size = 50_000
    events_per_unit = 1 / 100
    targets_running_job = True

    def get_fault_counts(self, scale):
        return {"term supervisor": 3, "kill worker": 2, "kill supervisor": 1}

    def enqueue_jobs(self):
        ImportJob.perform_later(self.size, pause=0.02)

    def check_results(self, injector):
        self.check_each_job_ended_once(1)
        numbers = db.session.scalars(select(Item.number).order_by(Item.number)).all()
        assert numbers == list(range(self.size))
        assert (
            len(self.environment.get_events("started"))
            == len(self.environment.get_events("prepared"))
            == 1
        )
        return f"{len(numbers):,} rows, resumed {len(self.environment.get_events('resumed'))} times"


class Limits(Scenario):
    """No freezes or restarts: a job that is declared dead may overlap with its rerun."""

    full_size = 5000
    events_per_unit = 2

    def get_fault_counts(self, scale):
        return {
            "kill worker": max(round(16 * scale), 2),
            "kill supervisor": max(round(4 * scale), 1),
        }

    def enqueue_jobs(self):
        # In runs of one key, so that there are always more waiting jobs than slots.
        keys = [key for _ in range(self.size // 10) for key in [self.random.randrange(50)] * 10]
        perform_all_later(
            (LimitThreeJob if key % 2 else LimitOneJob)(key, number, 0.01)
            for number, key in enumerate(keys)
        )

    def check_results(self, injector):
        self.check_each_job_ended_once(self.size)
        ends = {(event.pid, event.number): event.at for event in self.environment.get_events("end")}
        changes, order = defaultdict(list), defaultdict(list)
        for start in self.environment.get_events("start"):
            end = ends.get((start.pid, start.number)) or injector.killed_at[start.pid]
            changes[start.key] += [(start.at, +1), (max(end, start.at + 1e-6), -1)]
            order[start.key].append(start.number)
        peak_concurrency = {1: 0, 3: 0}
        for key, deltas in changes.items():
            limit = 3 if key % 2 else 1
            peak_concurrency[limit] = max(
                peak_concurrency[limit], *accumulate(change for _, change in sorted(deltas))
            )
            assert limit > 1 or order[key] == sorted(order[key]), f"key {key} ran out of order"
        assert peak_concurrency == {1: 1, 3: 3}, peak_concurrency
        return "limits of 1 and 3 reached and never exceeded, in order"
