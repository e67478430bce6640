"""A job that returns with uncommitted changes fails instead of losing them silently."""

import asyncio

import pytest
from flask import Flask
from sqlalchemy import create_engine, delete, select, text, update
from sqlalchemy.orm import scoped_session, sessionmaker

from jobkit import Job, JobKit, retry_on
from tests.sample import Account, Item, db, kit
from tests.support.manual_worker import ManualWorker


def roll_back_savepoint(_account):
    savepoint = db.session.begin_nested()
    db.session.add(Item(number=1))
    db.session.flush()
    savepoint.rollback()


# Each action, with the names that the error lists.
ACTIONS = {
    "add": (lambda _: db.session.add(Item(number=1)), "Item"),
    "flush": (lambda _: (db.session.add(Item(number=1)), db.session.flush()), "Item"),
    "assign": (lambda account: setattr(account, "balance", 1), "Account"),
    "update": (lambda _: db.session.execute(update(Account).values(balance=1)), "Account"),
    "text": (lambda _: db.session.execute(text("UPDATE account SET balance = 1")), "account"),
    "no match": (lambda _: db.session.execute(delete(Item)), None),
    "same value": (lambda account: setattr(account, "balance", 0), None),
    "lock": (lambda account: db.session.refresh(account, with_for_update=True), None),
    "begin": (lambda _: (db.session.rollback(), db.session.begin()), None),
    "savepoint": (roll_back_savepoint, None),
    "rollback": (lambda _: (db.session.add(Item(number=1)), db.session.rollback()), None),
}


@retry_on(Exception)
class ActionJob(Job):
    def perform(self, account, action):
        ACTIONS[action][0](account)


def test_only_changes_fail_the_job_and_are_not_retried(database_environment):
    db.session.add(account := Account())
    jobs = {action: ActionJob.perform_later(account, action) for action in ACTIONS}
    db.session.commit()
    ManualWorker(database_environment).perform_due()
    for action, (_, names) in ACTIONS.items():
        record = kit.find(jobs[action].job_id)
        assert (action, record.state) == (action, "failed" if names else "finished")
        if names:
            (error,) = record.errors
            assert error.error_class == "jobkit.errors.UncommittedChanges"
            assert f"changes to {names}, " in error.message
            assert "transactional = True" in error.message


plain_session = scoped_session(sessionmaker())


class GatherJob(Job):
    async def perform(self):
        async def add_item(number):
            await asyncio.sleep(0)
            plain_session.add(Item(number=number))

        await asyncio.gather(add_item(1), add_item(2))
        plain_session.commit()


@pytest.mark.parametrize("call", ["perform_later", "perform_now"])
def test_child_tasks_share_the_jobs_plain_session(tmp_path, call):
    engine = create_engine(f"sqlite:///{tmp_path}/plain.sqlite3")
    plain_session.configure(bind=engine)
    Item.metadata.create_all(engine)
    app = Flask(__name__, instance_path=str(tmp_path))
    app.config["JOBKIT_QUEUE_ADAPTER"] = "inline"
    JobKit(app, session=plain_session)
    with app.app_context():
        getattr(GatherJob, call)()
    assert sorted(plain_session.scalars(select(Item.number))) == [1, 2]
    plain_session.remove()
    engine.dispose()
