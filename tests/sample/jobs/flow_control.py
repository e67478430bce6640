"""Jobs under flow control."""

import time

from jobkit import Job, limits_concurrency, rate_limit, retry_on, unique
from tests.sample import record_event, wait_at_barrier
from tests.sample.jobs.basic import EventJob


class KeyedJob(Job):
    def perform(self, key, number=0, seconds=0, barrier=None):
        record_event("start", key, number=number)
        wait_at_barrier(barrier) if barrier else time.sleep(seconds)
        record_event("end", key, number=number)


@limits_concurrency(to=1, key=lambda key: key)
class LimitOneJob(KeyedJob):
    pass


@limits_concurrency(to=3, key=lambda key: key)
class LimitThreeJob(KeyedJob):
    pass


@limits_concurrency(key=lambda key: key, on_conflict="discard")
@retry_on(ConnectionError, wait=10)
class DiscardOnConflictJob(Job):
    def perform(self, key, fail=False):
        record_event("ran", key)
        if fail and self.executions == 1:
            raise ConnectionError


@unique()
@retry_on(ConnectionError, wait=10)
class UniqueJob(Job):
    def perform(self, key, fail=False):
        record_event("ran", key)
        if fail and self.executions == 1:
            raise ConnectionError


@unique(key=lambda key: key)
class UniqueKeyedJob(KeyedJob):
    pass


@unique(key=lambda key: key, until="finished")
class UniqueUntilFinishedJob(KeyedJob):
    pass


@rate_limit(100, per=1)
class HundredPerSecondJob(KeyedJob):
    pass


@rate_limit(1, per=1)
class OnePerSecondJob(KeyedJob):
    pass


@rate_limit(2, per=60)
class TwoPerMinuteJob(EventJob):
    pass


@rate_limit(2, per=60)
@limits_concurrency(key=lambda key: key)
class LimitedTwoPerMinuteJob(KeyedJob):
    pass


class SpawningJob(Job):
    def perform(self, depth):
        record_event("ran", depth)
        if depth:
            self.batch.add(SpawningJob(depth - 1) for _ in range(2))


class TickJob(Job):
    def perform(self, key="tick", **options):
        record_event(
            "tick", key, due=self.scheduled_at.timestamp(), queue=self.queue_name, options=options
        )
