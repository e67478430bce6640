"""Chunked jobs for worker processes."""

import os
import signal
import time

from sqlalchemy import insert

from jobkit import Job, chunked
from tests.sample import Account, Item, db, record_event


@chunked(size=1000)
class InsertJob(Job):
    def perform(self, number): ...

    @classmethod
    def perform_chunk(cls, jobs):
        record_event("chunk", len(jobs))
        db.session.execute(insert(Item).values([{"number": job.args[0]} for job in jobs]))


@chunked(size=5, wait=600, key=lambda name: name[0])
class BufferedJob(Job):
    def perform(self, name): ...

    @classmethod
    def perform_chunk(cls, jobs):
        record_event("chunk", [job.args[0] for job in jobs])


@chunked(size=5, wait=1)
class ShortWaitJob(BufferedJob): ...


@chunked(size=20)
class CreditJob(Job):
    timeout = 30

    def perform(self, account, number, fault=None):
        record_event("ran", number)
        account.balance += 1
        db.session.add(Item(number=number))
        if fault == "kill" and self.executions == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        while fault == "hang":
            time.sleep(0.01)


def add_accounts(count):
    db.session.add_all(accounts := [Account() for _ in range(count)])
    db.session.commit()
    return accounts
