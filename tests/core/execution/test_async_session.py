"""`JobKit(async_session=...)`: each async job has an `AsyncSession` that its enqueues join."""

import asyncio

import pytest
from sqlalchemy import select

from jobkit import Job, JobKit, perform_all_later
from jobkit.adapters.alarm import AlarmRun
from jobkit.core.execution.executor import execute
from jobkit.utils.coroutines import run_if_coroutine
from tests.core.execution import async_app
from tests.core.execution.async_app import SessionJob, TransactionalSessionJob, WaitJob
from tests.sample import Account, Item, db, kit
from tests.support import environment as environment_module
from tests.support.manual_worker import ManualWorker, get_job_states


@pytest.fixture
def make_async_environment(make_environment, monkeypatch):
    monkeypatch.setattr(environment_module, "create_app", async_app.create_app)
    environments = []

    def create(*args, **config):
        environments.append(make_environment(*args, **config))
        return environments[-1]

    yield create
    for environment in environments:
        run_if_coroutine(environment.app.async_engine.dispose())


@pytest.fixture(
    params=[
        "sqlite",
        "postgresql",
        "postgresql-psycopg",
        "mariadb",
        "sqlite-test",
        "sqlite-separate",
    ]
)
def environment(request, make_async_environment):
    database, _, variant = request.param.partition("-")
    config = {
        "psycopg": {"ASYNC_DRIVER": "psycopg"},
        "test": {"JOBKIT_QUEUE_ADAPTER": "test"},
        "separate": {"JOBKIT_DATABASE_URI": "sqlite:///queue.sqlite3"},
    }
    return make_async_environment(database, **config.get(variant, {}))


def add_account():
    db.session.add(account := Account())
    db.session.commit()
    return account


def get_numbers():
    db.session.rollback()
    return db.session.scalars(select(Item.number)).all()


def test_enqueues_commit_and_roll_back_with_the_session(environment):
    account = add_account()
    jobs = [SessionJob.perform_later(account, end) for end in ("commit", "rollback", "raise", "")]
    ManualWorker(environment).perform_due()
    assert get_job_states(*jobs) == ["finished", "finished", "failed", "failed"]
    assert (get_numbers(), environment.get_event_keys()) == ([account.id], ["commit"])


@pytest.mark.parametrize("database", ["sqlite", "postgresql", "mariadb"])
def test_transactional_job_commits_the_session(make_async_environment, database):
    environment = make_async_environment(database)
    account = add_account()
    jobs = [TransactionalSessionJob.perform_later(account, end) for end in ("", "commit", "raise")]
    ManualWorker(environment).perform_due()
    assert get_job_states(*jobs) == ["finished", "failed", "failed"]
    assert (get_numbers(), environment.get_event_keys()) == ([account.id], [""])


def test_transactional_job_cannot_write_with_both_sessions(make_async_environment):
    class TwoSessionsJob(Job):
        transactional = True

        async def perform(self):
            self.session.add(Item(number=1))
            db.session.add(Item(number=2))

    environment = make_async_environment()
    job = TwoSessionsJob.perform_later()
    ManualWorker(environment).perform_due()
    assert "Use only one" in kit.find(job.job_id).errors[0].message
    assert get_numbers() == []


def test_checkpoint_commits_the_session(make_async_environment):
    class StepJob(Job):
        async def perform(self):
            async def add_items(step):
                for number in range(3):
                    self.session.add(Item(number=number))
                    if number == 2:
                        raise KeyError
                    step.set(number)

            await self.step(add_items)

    environment = make_async_environment()
    StepJob.perform_later()
    ManualWorker(environment).perform_due()
    assert get_numbers() == [0, 1]


def test_perform_now_opens_a_session(make_async_environment):
    class QueryJob(Job):
        async def perform(self):
            return await self.session.scalar(select(Account.id))

    make_async_environment()
    assert add_account().id == QueryJob.perform_now()


def test_jobs_can_outnumber_the_connections(make_async_environment):
    options = {"pool_size": 2, "max_overflow": 0, "pool_timeout": 0.01}
    environment = make_async_environment("postgresql", ASYNC_ENGINE_OPTIONS=options)
    account = add_account()
    perform_all_later(TransactionalSessionJob(account, "") for _ in range(50))
    environment.start_worker("--async-concurrency", "50", app=async_app.__name__)
    environment.wait_for_count("finished", 100)
    assert len(get_numbers()) == 50
    assert {job.executions for job in kit.query()} == {1}


def test_timeout_of_a_broker_worker_reaches_the_task(make_async_environment):
    environment = make_async_environment(JOBKIT_QUEUE_ADAPTER="test")
    payload = WaitJob.set(timeout=0.1).perform_later()._payload
    outcome = execute(payload, AlarmRun(environment.app_state.adapter))
    assert outcome.error.error_class.endswith("JobTimeout")
    assert len(environment.get_events("exit")) == len(environment.get_events("start"))


def test_missing_or_wrong_configuration_is_named():
    class QueryJob(Job):
        async def perform(self):
            await asyncio.sleep(0)
            return self.session

    with pytest.raises(AttributeError, match=r"JobKit\(async_session="):
        QueryJob.perform_now()
    with pytest.raises(TypeError, match="takes an async_sessionmaker"):
        JobKit(async_session=db.session)
