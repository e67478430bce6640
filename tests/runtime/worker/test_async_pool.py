"""Async jobs on a worker: no thread for each, and none blocks another."""

import asyncio

import pytest
from sqlalchemy import create_engine, func, select
from sqlalchemy.orm import scoped_session, sessionmaker

from jobkit import Job, JobKit, perform_all_later
from tests.core.execution.async_app import (
    BlockLoopJob,
    CountJob,
    LockRowJob,
    SlowQueryJob,
    WaitJob,
)
from tests.sample import Account, Item, db, kit
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.support.waiting import wait_until

IMPORTS = {"JOBKIT_IMPORTS": ["tests.core.execution.async_app"]}


@pytest.fixture
def environment(make_environment):
    return make_environment(**IMPORTS)


def test_jobs_run_up_to_the_concurrency_on_a_few_threads(environment):
    perform_all_later(map(WaitJob, range(320)))
    environment.start_worker("--threads", "1", "--async-concurrency", "300")
    assert environment.wait_for_event("start", times=300).thread_count < 15
    wait_until(lambda: kit.counts()["running"] == 300)
    assert len(environment.get_events("start")) == 300
    environment.release_barrier()
    environment.wait_for_count("finished", 320)
    assert sorted(environment.get_event_keys("start")) == list(range(320))


def test_threads_and_async_slots_are_separate(environment):
    perform_all_later([WaitJob(), WaitJob(), EventJob("plain")])
    environment.start_worker("--threads", "2")
    environment.wait_for_event("ran", "plain")
    environment.release_barrier()
    environment.wait_for_count("finished", 3)
    (environment.directory / "barrier.released").unlink()
    perform_all_later([*map(BarrierJob, range(4)), WaitJob("behind")])
    environment.wait_for_event("start", "behind")


def test_timeouts_and_a_cancel_stop_only_their_own_jobs(environment):
    waiting = [WaitJob() for _ in range(150)]
    perform_all_later([*waiting, *(WaitJob.set(timeout=0.5).build() for _ in range(150))])
    environment.start_worker("--async-concurrency", "300")
    environment.wait_for_count("failed", 150)
    assert kit.cancel(waiting[0].job_id) == "requested"
    environment.wait_for_state(waiting[0], "cancelled")
    assert len(environment.get_events("exit")) == 151
    environment.release_barrier()
    environment.wait_for_count("finished", 149)
    starts = environment.get_events("start")
    assert (len(starts), len({event.pid for event in starts})) == (300, 1)
    error = kit.query(state="failed")[0].errors[0]
    assert error.error_class.endswith("JobTimeout")
    assert "in wait_at_barrier" in error.traceback


def test_shutdown_stops_jobs_at_their_checkpoints(environment):
    perform_all_later(CountJob() for _ in range(100))
    worker = environment.start_worker("--async-concurrency", "100")
    environment.wait_for_event("start", times=100)
    worker.stop()
    assert kit.counts()["ready"] == 100
    environment.release_barrier()
    environment.drain("--async-concurrency", "100")
    assert all(event.resumed and event.key for event in environment.get_events("start")[100:])
    assert {job.executions for job in kit.query(state="finished")} == {1}


def test_job_that_blocks_the_loop_fails_and_the_others_run_again(environment):
    waiting = WaitJob.perform_later()
    environment.start_worker()
    environment.wait_for_event("start")
    environment.wait_for_state(BlockLoopJob.perform_later(), "failed")
    environment.release_barrier()
    assert environment.wait_for_state(waiting, "finished").errors == []


@pytest.mark.parametrize("database", ["sqlite", "postgresql", "mariadb"])
def test_jobs_wait_for_each_others_locks_and_connections(make_environment, database):
    options = {"pool_size": 4, "max_overflow": 0, "pool_timeout": 0.1}
    if database == "sqlite":
        options["connect_args"] = {"timeout": 0.1}
    environment = make_environment(database, SQLALCHEMY_ENGINE_OPTIONS=options, **IMPORTS)
    db.session.add(account := Account())
    perform_all_later(LockRowJob(account, 0.06) for _ in range(20))
    db.session.commit()
    environment.drain("--async-concurrency", "20")
    assert (account.balance, kit.counts()["finished"]) == (20, 40)


def test_timeout_cancels_a_synchronous_statement(make_environment):
    environment = make_environment("postgresql", **IMPORTS)
    worker = environment.start_worker()
    record = environment.wait_for_state(SlowQueryJob.perform_later(), "failed")
    assert record.errors[0].error_class.endswith("JobTimeout")
    assert "being replaced" not in worker.log


def test_tasks_of_one_job_share_its_plain_session_and_no_other(environment):
    session = scoped_session(sessionmaker(engine := create_engine(environment.url)))
    app = type(environment.app)(__name__)
    app.config["JOBKIT_QUEUE_ADAPTER"] = "async"
    plain_kit, barrier = JobKit(app, session=session), asyncio.Barrier(6)

    class GatherJob(Job):
        async def perform(self, number):
            async def add_item():
                await barrier.wait()
                session.add(Item(number=number))
                session.flush()

            await asyncio.gather(add_item(), add_item())
            await asyncio.sleep(0.01)
            session.commit() if number else session.rollback()

    with app.app_context():
        perform_all_later(map(GatherJob, range(3)))
        wait_until(lambda: plain_kit.counts()["finished"] == 3, 30, plain_kit.counts)
        plain_kit.close()
    engine.dispose()
    assert db.session.execute(select(func.count(), func.sum(Item.number))).one() == (4, 6)
