"""The classes that `version_2.sql` names besides those of version 1. They are frozen too."""

from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from typing import NamedTuple

import attrs
import msgspec
import pydantic

from jobkit import Event, Job, JobFailed, Workflow, chunked, debounce, fair_share, unique
from tests.formats import StoredJob
from tests.sample import Item, db, record_event

APPROVED = Event("approved", int)


class TuplePoint(NamedTuple):
    x: int


@attrs.frozen
class AttrsPoint:
    x: int


class StructPoint(msgspec.Struct):
    x: int


class ModelPoint[T](pydantic.BaseModel):
    x: T


ADDED_TYPES = [
    *(TuplePoint(1), AttrsPoint(2), StructPoint(3), ModelPoint[int](x=4), msgspec.UNSET),
    *(pydantic.HttpUrl("https://example.com/"), pydantic.SecretStr("value")),
    *(IPv4Address("192.0.2.1"), PurePosixPath("a/b")),
]


@fair_share(lambda value: value, weight=2)
class FairJob(StoredJob):
    pass


@debounce(60, key=lambda value: value)
class DebouncedJob(StoredJob):
    pass


@unique()
class UniqueJob(StoredJob):
    pass


@chunked(key=lambda number: number % 2)
class ChunkedJob(Job):
    def perform(self, number):
        db.session.add(Item(number=number))


class FailingChildJob(Job):
    def perform(self):
        record_event("ran", "failing child")
        raise ValueError("invalid")


class SummaryJob(Job):
    keep_result = True

    def perform(self, key):
        return self.batch.get_results()


def reserve(key, account):
    record_event("step", key)
    return account


def charge(account):
    if not account.balance:
        raise PermissionError(13, "no balance")
    return account.balance


class StoredWorkflow(Workflow):
    """Runs one step, and then the method that `key` names."""

    def perform(self, key, account, generation=0):
        assert self.run_step(reserve, key, account) is account
        self.account, self.generation = account, generation
        return getattr(self, key)()

    def finish(self):
        return self.run_job(StoredJob("finished child", ADDED_TYPES))

    def await_children(self):
        return self.run_jobs(
            [
                StoredJob("first child", 1),
                StoredJob.set(wait=600).build("second child", 2),
                UniqueJob("survivor", 3),
            ]
        )

    def sleep(self):
        self.sleep_for(600)
        return self.run_step(self.get_step_id)

    def await_event(self):
        values = [self.wait_for_event(APPROVED, timeout=None)]
        values.append(self.wait_for_event(Event("unsent"), timeout=0))
        try:
            self.run_step(charge, self.account)
        except PermissionError as error:
            values.append(error.errno)
        with suppress(JobFailed):
            values.append(self.run_job(FailingChildJob()))
        values.append(self.wait_for_event(APPROVED, timeout=None))
        return [*values, self.wait_for_event(Event("buffered", str), timeout=None)]

    def restart(self):
        if not self.generation:
            self.continue_as_new("restart", self.account, 1)
        return self.sleep()

    def fail(self):
        return self.run_step(charge, self.account)

    def compensate(self):
        self.add_compensation(StoredJob.set(wait=30, expires_in=7200).build("third compensation"))
        self.add_compensation(StoredJob.set(wait=600).build("second compensation"))
        self.add_compensation(StoredJob("first compensation"))
        self.fail()

    def await_cancel(self):
        self.run_job(StoredJob("child before cancel"))
        self.add_compensation(StoredJob("compensation after cancel"))
        self.wait_for_event(APPROVED, timeout=None)

    def await_approval(self):
        return self.wait_for_event(APPROVED, timeout=None)

    def get_step_id(self):
        return self.step_id
