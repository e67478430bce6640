"""The jobs of the `neighbours` scenario."""

import time

from jobkit import Job, retry_on
from tests.sample import kit, record_event
from tests.sample.jobs.faulty import hang


class HealthyJob(Job):
    def perform(self, number, seconds):
        record_event("start", number)
        time.sleep(seconds)
        record_event("end", number)


class BlockedJob(Job):
    timeout = 0.3

    def perform(self, hang_mode):
        hang(hang_mode)


class CancelledJob(Job):
    def perform(self, hang_mode):
        kit.cancel(self.job_id)
        hang(hang_mode)


@retry_on(ConnectionError, wait=0, attempts=None)
class EndlessRetryJob(Job):
    def perform(self):
        time.sleep(0.5)
        raise ConnectionError


class UnstorableErrorJob(Job):
    def perform(self, repeat_count):
        raise ValueError("\0 \udc80 € 💥" * repeat_count)


class LargeArgumentJob(Job):
    def perform(self, text):
        record_event("ran", len(text))
