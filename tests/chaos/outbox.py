"""Transactional enqueues through the outbox, while the producer dies and the queue goes down."""

import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from sqlalchemy import func, select

from jobkit import EnqueueError
from jobkit.adapters.outbox import get_outbox_backlog
from tests.sample import Item, create_app, db
from tests.sample.jobs.basic import EventJob
from tests.support.environment import AppEnvironment, WorkerProcess
from tests.support.servers import Postgres, RabbitMQ, Redis
from tests.support.waiting import wait_until

# Each target's server and adapter.
TARGETS = {
    "celery-redis": (Redis, "celery"),
    "celery-rabbitmq": (RabbitMQ, "celery"),
    "rq": (Redis, "rq"),
    "separate-database": (Postgres, "solid"),
}
JOB_COUNT, KILL_COUNT, OUTAGE_COUNT = 10_000, 20, 5
PROGRESS_TIMEOUT = 90  # Seconds.
_NUMBERS_PER_PRODUCER = 1_000_000


def produce_jobs(first_number, job_count):
    """Commit a row with its job until there are `job_count` rows. Every tenth rolls back."""
    with create_app().app_context():
        row_count = db.session.scalar(select(func.count(Item.id)))
        for number in count(first_number):
            if row_count >= job_count:
                return
            db.session.add(Item(number=number))
            with suppress(EnqueueError):
                EventJob.perform_later(number)
                db.session.flush()
                if number % 10:
                    db.session.commit()
                    row_count += 1
            db.session.rollback()


class Workload:
    def __init__(self, environment, server, job_count):
        self._environment, self._server, self._job_count = environment, server, job_count
        self._first_numbers = count(0, _NUMBERS_PER_PRODUCER)
        self._worker = environment.start_worker()
        self._producer = self._start_producer()
        self.max_backlog = 0

    def inject_fault(self, fault, row_count):
        self.wait_for_rows(row_count)
        if fault == "kill producer":
            self._producer.kill()
            self._producer = self._start_producer()
            return
        self._server.stop()
        self.wait_for_rows(min(self._count_rows() + self._job_count // 50, self._job_count))
        self.max_backlog = max(self.max_backlog, self._get_backlog())
        self._server.start()

    def wait_for_rows(self, row_count):
        wait_until(lambda: self._count_rows() >= row_count, PROGRESS_TIMEOUT, self._read_logs)

    def wait_for_jobs(self):
        """Return how often each job ran, and the numbers of the committed rows."""
        assert self._producer.wait() == 0, self._producer.log
        numbers = set(db.session.scalars(select(Item.number)))
        state, progress_at = None, 0
        while True:
            runs = Counter(self._environment.get_event_keys())
            previous_state, state = state, (len(numbers - runs.keys()), self._get_backlog())
            if state == (0, 0):
                return runs, numbers
            if state != previous_state:
                progress_at = time.monotonic()
            assert time.monotonic() - progress_at < PROGRESS_TIMEOUT, (
                f"{state[0]} jobs did not run, and {state[1]} are in the outbox.\n"
                + self._read_logs()
            )
            self._count_rows()
            time.sleep(0.5)

    def _start_producer(self):
        environment, first_number = self._environment, next(self._first_numbers)
        code = f"from {__spec__.name} import *; produce_jobs({first_number}, {self._job_count})"
        log = environment.directory / f"producer-{first_number}.log"
        producer = WorkerProcess([sys.executable, "-c", code], environment.build_process_env(), log)
        environment.workers.append(producer)
        # Its first commit, so that the next kill interrupts its loop and not its start.
        has_row = select(Item.id).where(Item.number >= first_number).limit(1)
        wait_until(lambda: producer.process.poll() is not None or db.session.scalar(has_row), 60)
        return producer

    def _count_rows(self):
        if self._worker.process.poll() is not None:  # As a process manager would.
            self._worker = self._environment.start_worker(ready=False)
        return db.session.scalar(select(func.count(Item.id)))

    def _get_backlog(self):
        return get_outbox_backlog(self._environment.app_state).job_count

    def _read_logs(self):
        return f"{self._worker.log[-3000:]}\n{self._producer.log[-3000:]}"


def run_workload(target, *, scale=1.0, seed=0):
    """Return a one-line summary. Raise `AssertionError` if a guarantee is violated."""
    server_class, adapter = TARGETS[target]
    job_count, rng = round(JOB_COUNT * scale), random.Random(seed)
    faults = ["kill producer"] * max(round(KILL_COUNT * scale), 1)
    faults += ["stop queue"] * max(round(OUTAGE_COUNT * scale), 1)
    rng.shuffle(faults)
    thresholds = sorted(rng.uniform(0.02, 0.7) * job_count for _ in faults)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(Postgres(durable=False)).create_database()
        server = stack.enter_context(server_class())
        config = {"JOBKIT_QUEUE_ADAPTER": adapter, "JOBKIT_ALIVE_THRESHOLD": 10}
        if adapter == "solid":
            config["JOBKIT_DATABASE_URI"] = server.create_database()
        else:
            config["JOBKIT_BROKER_URL"] = server.url
        environment = stack.enter_context(AppEnvironment(directory, url, **config))
        started_at, workload = time.monotonic(), Workload(environment, server, job_count)
        for fault, threshold in zip(faults, thresholds, strict=True):
            workload.inject_fault(fault, threshold)
        workload.wait_for_rows(job_count)
        runs, numbers = workload.wait_for_jobs()
        assert runs.keys() <= numbers, f"Rolled-back jobs ran: {runs.keys() - numbers}"
        repeat_count = runs.total() - len(runs)
        fault_summary = ", ".join(f"{n} {fault}" for fault, n in sorted(Counter(faults).items()))
        return (
            f"outbox to {target}: {len(numbers)} committed jobs ran, {repeat_count} runs were "
            f"repeats, no rolled-back job ran; up to {workload.max_backlog} waited in the outbox "
            f"({fault_summary}; {time.monotonic() - started_at:.0f} s)"
        )
