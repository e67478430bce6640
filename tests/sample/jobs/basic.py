from jobkit import Job
from tests.sample import record_event, wait_at_barrier


class EventJob(Job):
    def perform(self, key=None):
        record_event("ran", key)


class BarrierJob(Job):
    """Runs until the test releases the barrier named `key`."""

    def perform(self, key="barrier"):
        record_event("start", key)
        wait_at_barrier(key)
        record_event("end", key)


class EchoJob(Job):
    keep_result = True

    def perform(self, value):
        return value


class FailingJob(Job):
    def perform(self, message="boom", password=None):
        record_event("ran", message)
        raise ValueError(message)
