"""Broker test jobs. In `jobs`, they would make every worker warn about their adapters."""

import subprocess
import time

from sqlalchemy import text

from jobkit import Job, JobTimeout, retry_on
from tests.sample import db, record_event, wait_at_barrier
from tests.sample.jobs.basic import EventJob


class OnCeleryJob(EventJob):
    queue_adapter = "celery"


class OnRQJob(EventJob):
    queue_adapter = "rq"


@retry_on(ValueError, wait=0, attempts=2)
class LoginJob(Job):
    def perform(self, user, password):
        record_event("ran", user)
        raise ValueError(f"{password} is wrong")


@retry_on(JobTimeout, wait=0, attempts=2)
class TimeoutRetryJob(Job):
    timeout = 0.2

    def perform(self):
        record_event("start", "overrun")
        time.sleep(600)


class PriorityRetryJob(Job):
    def perform(self):
        self.retry_job(priority=5)


class SubprocessBarrierJob(Job):
    def perform(self):
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
            record_event("start")
            wait_at_barrier("barrier")
        record_event("end", process.returncode)


class SlowStatementJob(Job):
    def perform(self):
        db.session.execute(text("SELECT pg_sleep(600)"))


class MetadataJob(Job):
    def perform(self):
        record_event("ran", self.metadata.get("sent_count", 0))
        self.metadata["sent_count"] = 1
        raise ValueError
