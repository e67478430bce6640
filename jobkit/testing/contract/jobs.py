"""The contract's jobs. Each records events whose first value is the event's kind."""

import asyncio
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from flask import g, has_request_context
from sqlalchemy import event

from jobkit import (
    Event,
    Job,
    JobTimeout,
    Step,
    Workflow,
    after_discard,
    after_perform,
    around_perform,
    before_enqueue,
    before_perform,
    chunked,
    debounce,
    discard_on,
    fair_share,
    limits_concurrency,
    rate_limit,
    retry_on,
    unique,
)
from jobkit.testing.contract.app import (
    Ticket,
    crash_once,
    get_session,
    record_event,
    wait_at_barrier,
)
from jobkit.testing.contract.job_bodies import BODIES


class ExpectedError(Exception):
    pass


class RecordEventJob(Job):
    def perform(self, value: object) -> None:
        record_event("ran", value)


class InspectionJob(Job):
    def perform(self, *args: object, **kwargs: object) -> None:
        record_event("arguments", repr(args), repr(kwargs))
        record_event("identity", self.job_id, self.queue_name, self.metadata)
        record_event("context", has_request_context(), g.get("marker"))
        g.marker = "set by an earlier job"
        record_event("ran", time.time())


class ReadTicketJob(Job):
    def perform(self, ticket: Ticket) -> None:
        record_event("ran", ticket.seats)


class CallbacksJob(Job):
    @before_enqueue
    def record_before_enqueue(self) -> None:
        record_event("ran", "before_enqueue")

    @before_perform
    def record_before_perform(self) -> None:
        record_event("ran", "before_perform")

    @around_perform
    def record_around_perform(self) -> Iterator[None]:
        record_event("ran", "around_perform")
        yield

    @after_perform
    def record_after_perform(self) -> None:
        record_event("ran", "after_perform")

    def perform(self) -> None:
        record_event("ran", "perform")


class AsyncParentJob(Job):
    async def perform(self) -> None:
        await asyncio.sleep(0)
        RecordEventJob.perform_later("child")


class FailingJob(Job):
    def perform(self, number: int = 0) -> None:
        record_event("attempt", self.job_id, self.executions, str(number))
        raise ExpectedError

    @after_discard
    def record_discard(self, error: Exception) -> None:
        record_event("ended", type(error).__name__)


@retry_on(ExpectedError, wait=0, attempts=3)
class RetriedJob(FailingJob):
    pass


@retry_on(ExpectedError, wait=0.1, attempts=2, queue="retries")
class DelayedRetryJob(FailingJob):
    pass


@discard_on(ExpectedError, then=lambda job, error: record_event("discarded"))
class DiscardedJob(FailingJob):
    pass


class BarrierJob(Job):
    def perform(self, barrier: str) -> None:
        record_event("waiting", barrier)
        wait_at_barrier(barrier)
        record_event("released", barrier)


record_timeout = discard_on(JobTimeout, then=lambda job, error: record_event("timed out"))


@record_timeout
class DefaultTimeoutJob(BarrierJob):
    pass


class TimeoutJob(DefaultTimeoutJob):
    timeout = 0.3


@record_timeout
class IsolatedJob(Job):
    isolation = "process"
    timeout = 0.5

    def perform(self, ignore_timeout: bool) -> None:
        record_event("ran", threading.current_thread().name)
        while ignore_timeout:
            with suppress(BaseException):
                time.sleep(90)


@record_timeout
class AsyncTimeoutJob(Job):
    timeout = 0.3

    async def perform(self) -> None:
        try:
            await asyncio.sleep(90)
        finally:
            record_event("ran", "cancelled")


@record_timeout
class SubprocessTimeoutJob(Job):
    timeout = 0.5

    def perform(self) -> None:
        process = subprocess.Popen(["sleep", "90"])
        record_event("ran", process.pid)
        process.wait()


@limits_concurrency(to=1)
class ConcurrencyLimitedJob(BarrierJob):
    pass


@rate_limit(1, per=3600)
class RateLimitedJob(RecordEventJob):
    pass


@unique(until="finished")
class UniqueJob(RecordEventJob):
    pass


@debounce(0.3, key="shared")
class DebouncedJob(RecordEventJob):
    pass


@fair_share(key=lambda value: value)
class TenantJob(RecordEventJob):
    pass


@chunked(size=3)
class ChunkedJob(Job):
    def perform(self, value: int) -> None: ...

    @classmethod
    def perform_chunk(cls, jobs: list[Self]) -> None:
        record_event("chunk", [job.args[0] for job in jobs])


class AtMostOnceJob(RecordEventJob):
    rerun_after_crash = False


class ResultJob(Job):
    keep_result = True

    def perform(self) -> tuple[int, str]:
        return 1, "one"


class TransactionalJob(Job):
    transactional = True

    def perform(self, seats: int) -> None:
        get_session().add(Ticket(seats=seats))


@retry_on(ExpectedError, wait=0)
class RetriedTransactionalJob(TransactionalJob):
    def perform(self, seats: int) -> None:
        super().perform(seats)
        get_session().flush()
        if self.executions == 1:
            raise ExpectedError


@retry_on(ExpectedError, wait=0)
class StepsJob(Job):
    def perform(self) -> None:
        @self.step(start=0)
        def count(step: Step) -> None:
            for number in range(step.cursor, 3):
                if (number, self.executions) == (2, 1):
                    raise ExpectedError
                record_event("ran", number)
                step.set(number + 1)

    @after_discard
    def record_discard(self, error: Exception) -> None:
        record_event("ran", str(error))


APPROVED = Event("approved", str)


class ApprovalWorkflow(Workflow):
    def perform(self) -> list[object]:
        self.run_step(record_event, "waiting", "approval")
        results = self.run_jobs(ResultJob() for _ in range(2))
        self.sleep_for(0.05)
        return [results, self.wait_for_event(APPROVED, timeout=3600)]


class CrashOnceJob(Job):
    def perform(self) -> None:
        crash_once(self.job_id)


class AtMostOnceCrashJob(CrashOnceJob):
    rerun_after_crash = False


class CrashAfterCommitJob(TransactionalJob):
    def perform(self, seats: int) -> None:
        super().perform(seats)
        event.listen(get_session(), "after_commit", lambda _: crash_once(self.job_id), once=True)


class BodyJob(Job):
    def perform(self, name: str) -> None:
        record_event("ran", BODIES[name][0]())

    @after_discard
    def record_discard(self, error: BaseException) -> None:
        record_event("ran", type(error).__name__)


class SubprocessCrashJob(Job):
    def perform(self) -> None:
        if not get_session().query(Ticket).filter_by(seats=-1).count():
            get_session().add(Ticket(seats=-1))
            get_session().commit()
            record_event("ran", subprocess.Popen(["sleep", "90"]).pid)
        crash_once(self.job_id)
