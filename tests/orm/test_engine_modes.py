"""Engines in autocommit mode, and SQLite connections that begin before they read."""

import sqlite3
from contextlib import closing, suppress

import pytest
from sqlalchemy import insert, select

from jobkit import Job, retry_on
from tests.sample import Account, Item, db, kit
from tests.sample.jobs.basic import EventJob
from tests.support.manual_worker import ManualWorker
from tests.support.sqlite_modes import SQLITE_MODES, open_environment

AUTOCOMMIT_ENGINES = [
    *((name, {"isolation_level": "AUTOCOMMIT"}) for name in ("sqlite", "postgresql", "mariadb")),
    ("postgresql", {"execution_options": {"isolation_level": "AUTOCOMMIT"}}),
    ("postgresql", {"connect_args": {"autocommit": True}}),
    ("sqlite", {"connect_args": {"autocommit": True}}),
]


@retry_on(ConnectionError, wait=0)
class CreditJob(Job):
    transactional = True

    def perform(self, account):
        self.credit(account)

    def credit(self, account):
        account.balance += 500
        db.session.flush()
        if self.executions < 3:
            raise ConnectionError


class CreditStepJob(CreditJob):
    transactional = False

    def perform(self, account):
        self.step(lambda: self.credit(account), name="credit")


@pytest.mark.parametrize(("database", "options"), AUTOCOMMIT_ENGINES, ids=str)
def test_autocommit_engine(make_environment, database, options):
    worker = ManualWorker(make_environment(database, SQLALCHEMY_ENGINE_OPTIONS=options))
    db.session.add(Item(number=1))
    EventJob.perform_later()
    assert kit.query() == []
    db.session.rollback()

    db.session.add(account := Account())
    CreditJob.perform_later(account)
    CreditStepJob.perform_later(account)
    db.session.commit()
    worker.advance_clock(60)
    assert db.session.scalar(select(Account.balance)) == 1000

    db.session.add(Item(number=2))
    EventJob.perform_later()
    db.session.flush()
    assert [record.state for record in kit.query()] == ["finished", "finished", "ready"]

    # Each pooled connection, which a job may have used, is in autocommit mode again.
    connections = [db.engine.connect() for _ in range(3)]
    for connection in connections:
        connection.execute(insert(Item).values(number=3))
        connection.close()
    assert sorted(db.session.scalars(select(Item.number))) == [2, 3, 3, 3]


class ConcurrentCommitJob(Job):
    """Another connection commits during the run, as a worker's heartbeat does."""

    transactional = True

    def perform(self, account):
        balance = account.balance
        connection = sqlite3.connect(db.engine.url.database, timeout=0, autocommit=True)
        with closing(connection), suppress(sqlite3.OperationalError):  # If the job holds the lock.
            connection.execute("INSERT INTO item (number) VALUES (1)")
        account.balance = balance + 1


class ReadingStepJob(Job):
    def perform(self, account):
        self.step(lambda: kit.pause("other"), name="commit elsewhere")


@pytest.mark.parametrize("mode", SQLITE_MODES)
class TestSQLiteModes:
    @pytest.fixture(autouse=True)
    def worker(self, make_environment, mode):
        return ManualWorker(open_environment(make_environment, mode))

    def test_enqueue_between_a_read_and_a_write(self):
        db.session.scalars(select(Account)).all()
        assert kit.find(EventJob.perform_later().job_id)
        db.session.add(Account())
        db.session.flush()
        db.session.rollback()
        assert db.session.scalars(select(Account)).all() == []
        assert len(kit.query()) == 1

    @pytest.mark.parametrize("job_class", [ConcurrentCommitJob, ReadingStepJob])
    def test_job_finishes_despite_another_commit(self, worker, job_class):
        db.session.add(account := Account())
        job = job_class.perform_later(account)
        db.session.commit()
        worker.perform_due()
        assert kit.find(job.job_id).state == "finished"
