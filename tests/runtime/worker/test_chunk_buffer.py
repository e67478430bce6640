"""How a worker forms chunks, and what kills and timeouts do to them."""

import pytest
from sqlalchemy import func, select

from jobkit import perform_all_later
from tests.core.execution import chunked_jobs
from tests.core.execution.chunked_jobs import (
    BufferedJob,
    CreditJob,
    InsertJob,
    ShortWaitJob,
    add_accounts,
)
from tests.sample import Account, Item, db, kit
from tests.sample.jobs.basic import EventJob

IMPORTS = {"JOBKIT_IMPORTS": [chunked_jobs.__name__]}


@pytest.fixture
def environment(make_environment):
    return make_environment(**IMPORTS)


def get_totals():
    db.session.rollback()
    numbers = db.session.scalars(select(Item.number).order_by(Item.number)).all()
    return numbers, db.session.scalar(select(func.sum(Account.balance)))


@pytest.mark.parametrize("adapter", ["solid", "async"])
def test_thousand_jobs_become_one_call(make_environment, adapter):
    environment = make_environment(JOBKIT_QUEUE_ADAPTER=adapter, **IMPORTS)
    perform_all_later(map(InsertJob, range(1000)))
    if adapter == "solid":
        assert environment.drain().count("InsertJob") == 1
    environment.wait_for_count("finished", 1000)
    assert environment.get_event_keys("chunk") == [1000]
    assert get_totals()[0] == list(range(1000))


def test_full_chunks_start_and_partial_ones_wait_without_a_thread(environment):
    jobs = [BufferedJob(f"{key}{number}") for number in range(5) for key in "ab"]
    jobs[-1].metadata["tenant"] = "other"
    perform_all_later(jobs)
    worker = environment.start_worker("--threads", "1")
    assert environment.wait_for_event("chunk").key == [f"a{number}" for number in range(5)]
    environment.wait_for_state(EventJob.perform_later(), "finished")
    kit.cancel(jobs[1].job_id)
    BufferedJob.perform_later("b5")
    assert environment.wait_for_event("chunk", times=2).key == ["b1", "b2", "b3", "b5"]
    environment.wait_for_state(jobs[1], "cancelled")
    worker.stop()
    record = kit.find(jobs[-1].job_id)
    assert (record.state, record.executions) == ("ready", 0)


def test_partial_chunk_starts_after_its_wait(environment):
    environment.start_worker()
    first, _ = ShortWaitJob.perform_later("a"), ShortWaitJob.perform_later("b")
    event = environment.wait_for_event("chunk")
    assert event.key[0] == "a"
    assert event.at >= first.enqueued_at.timestamp() + 1


@pytest.mark.parametrize("database", ["sqlite", "postgresql", "mariadb"])
def test_writes_happen_once_despite_kills(make_environment, database):
    environment = make_environment(database, **IMPORTS)
    accounts = add_accounts(7)
    jobs = [CreditJob(accounts[n % 7], n, "kill" if n in (30, 85) else None) for n in range(100)]
    perform_all_later(jobs)
    environment.drain()
    assert get_totals() == (list(range(100)), 100)
    assert kit.counts()["finished"] == 100


def test_timeout_fails_only_its_job(environment):
    [account] = add_accounts(1)
    jobs = [CreditJob(account, number) for number in range(10)]
    jobs[5] = CreditJob.set(timeout=0.2).build(account, 5, "hang")
    perform_all_later(jobs)
    environment.drain()
    assert get_totals() == ([0, 1, 2, 3, 4, 6, 7, 8, 9], 9)
    assert kit.find(jobs[5].job_id).errors[0].error_class.endswith("JobTimeout")
    assert {job.executions for job in kit.query()} == {1}
