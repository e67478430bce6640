"""One job per feature. Each records its start time and does as little else as possible."""

import asyncio
import time
from collections.abc import Iterator

from benchmarks import timeline
from benchmarks.app.base import Order, app, db
from benchmarks.environment import DIRECTORY
from jobkit import (
    Job,
    JobKit,
    Step,
    after_enqueue,
    after_perform,
    around_enqueue,
    around_perform,
    before_enqueue,
    before_perform,
    fair_share,
    limits_concurrency,
    retry_on,
    unique,
)

LIMIT_KEYS = 1000
CHECKPOINTS = 10

app.config["JOBKIT_CONFIG_DIR"] = str(DIRECTORY)  # It holds no queue.yml, so the defaults apply.
kit = JobKit(app)


class PlainJob(Job):
    def perform(self, slot: int) -> None:
        timeline.record_start(slot)


class LargePayloadJob(Job):
    def perform(self, slot: int, payload: object) -> None:
        timeline.record_start(slot)


class CallbacksJob(PlainJob):
    @before_enqueue
    def run_before_enqueue(self) -> None: ...

    @around_enqueue
    def run_around_enqueue(self) -> Iterator[None]:
        yield

    @after_enqueue
    def run_after_enqueue(self) -> None: ...

    @before_perform
    def run_before_perform(self) -> None: ...

    @around_perform
    def run_around_perform(self) -> Iterator[None]:
        yield

    @after_perform
    def run_after_perform(self) -> None: ...


@retry_on(ConnectionError, wait=0)
class FlakyJob(Job):
    def perform(self, slot: int) -> None:
        if not timeline.get_start_time(slot):
            timeline.record_start(slot)
            raise ConnectionError("the first attempt always fails")


@limits_concurrency(to=1, key=lambda slot: slot % LIMIT_KEYS)
class LimitedJob(PlainJob):
    pass


@unique()
class UniqueJob(PlainJob):
    pass


@fair_share(key=lambda slot, tenant: tenant)
class TenantJob(Job):
    def perform(self, slot: int, tenant: int) -> None:
        timeline.record_start(slot)


class TransactionalJob(Job):
    transactional = True

    def perform(self, slot: int) -> None:
        timeline.record_start(slot)
        db.session.add(Order(total=slot))


class SteppedJob(Job):
    def perform(self, slot: int, *, saves: bool) -> None:
        timeline.record_start(slot)

        @self.step(start=0)
        def rows(step: Step) -> None:
            for row in range(step.cursor, CHECKPOINTS):
                if saves:
                    db.session.add(Order(total=row))
                step.set(row + 1)


class SleepingJob(Job):
    def perform(self, slot: int, seconds: float) -> None:
        timeline.record_start(slot)
        time.sleep(seconds)


class AsyncSleepingJob(Job):
    async def perform(self, slot: int, seconds: float) -> None:
        timeline.record_start(slot)
        await asyncio.sleep(seconds)


@limits_concurrency(to=1)
class LimitOneJob(SleepingJob):
    pass


class CpuBoundJob(Job):
    def perform(self, slot: int) -> None:
        timeline.record_start(slot)
        sum(number * number for number in range(150_000))
