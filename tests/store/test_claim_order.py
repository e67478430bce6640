"""The order of ready jobs, their expiry, and the size of a claim."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event, select

from jobkit import perform_all_later
from jobkit.payload import Outcome
from jobkit.runtime.worker import queue_selector
from jobkit.store import maintenance, operations, queue_merge, requeue, schema
from jobkit.store.dialects.base import MAX_CLAIM_SIZE
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EventJob
from tests.sample.jobs.flow_control import LimitOneJob, UniqueJob, UniqueUntilFinishedJob
from tests.support.manual_worker import get_job_states


def claim_job_ids(manual_worker, count):
    return [payload.job_id for payload in manual_worker.claim(count)]


@pytest.mark.parametrize("delay", [0, 60])
def test_a_retry_follows_the_jobs_that_were_ready_before_it(manual_worker, delay):
    retried = EventJob.perform_later()
    [payload] = manual_worker.claim()
    earlier = EventJob.perform_later()
    retry = Outcome("retry", retry_at=manual_worker.store.now() + delay)
    manual_worker.record_outcome(payload, retry)
    manual_worker.app_state.clock_offset += delay
    manual_worker.dispatch()
    later = EventJob.perform_later()
    assert claim_job_ids(manual_worker, 3) == [earlier.job_id, retried.job_id, later.job_id]


def test_a_retry_follows_the_waiters_of_its_limit(manual_worker):
    retried, waiter = (LimitOneJob.perform_later("key") for _ in range(2))
    manual_worker.record_outcome(manual_worker.claim()[0], Outcome("retry", retry_at=1))
    manual_worker.dispatch()
    assert get_job_states(retried, waiter) == ["blocked", "ready"]


def test_delayed_jobs_become_ready_in_the_order_of_their_due_times(manual_worker):
    jobs = [EventJob.set(wait=wait).perform_later() for wait in (30, 20, 10)]
    manual_worker.app_state.clock_offset += 30
    assert claim_job_ids(manual_worker, 3) == [job.job_id for job in reversed(jobs)]


def test_a_requeued_job_keeps_its_unique_key_until_it_ends(manual_worker):
    UniqueUntilFinishedJob.set(wait=10).perform_later("key")
    manual_worker.app_state.clock_offset += 10
    manual_worker.dispatch()
    assert get_job_states(UniqueUntilFinishedJob.perform_later("key")) == ["discarded"]
    manual_worker.perform_due()
    assert get_job_states(UniqueUntilFinishedJob.perform_later("key")) == ["ready"]


def test_many_queues_merge_by_priority_and_age(manual_worker, monkeypatch):
    monkeypatch.setattr(queue_merge, "_ENTRIES_PER_READ", 16)
    monkeypatch.setattr(queue_selector, "_SLOW_SCAN_THRESHOLD", 0)
    generator = random.Random(1)
    jobs = [
        EventJob.set(
            queue=f"q{int(generator.expovariate(0.2))}", priority=generator.randrange(2)
        ).build()
        for _ in range(300)
    ]
    perform_all_later(jobs)
    selectors = [
        queue_selector.QueueSelector(manual_worker.store, manual_worker.id, ["*"], "ready", 0)
        for _ in range(2)
    ]
    claimed = []
    while len(claimed) < len(jobs):
        claimed += generator.choice(selectors).claim(generator.choice([1, 5, 60]))
    expected = sorted(jobs, key=lambda job: job.priority)
    assert [payload.job_id for payload in claimed] == [job.job_id for job in expected]


def test_a_claim_stops_at_its_byte_limit(manual_worker):
    size = 900_000
    jobs = [EventJob.perform_later("x" * length) for length in [1, *[size] * 12, 1]]
    first, second = manual_worker.claim(100), manual_worker.claim(100)
    assert [payload.job_id for payload in first + second] == [job.job_id for job in jobs]
    assert MAX_CLAIM_SIZE <= sum(len(p.arguments) for p in first) < MAX_CLAIM_SIZE + size + 100


def test_waiting_jobs_expire_with_the_reason_and_free_their_slots(manual_worker):
    jobs = [
        EventJob.set(expires_in=10).perform_later(),
        EventJob.set(wait=5, expires_in=10).perform_later(),
        *(LimitOneJob.set(expires_in=10).perform_later("key") for _ in range(2)),
    ]
    waiter = LimitOneJob.perform_later("key")
    manual_worker.app_state.clock_offset += 11
    manual_worker.dispatch()
    assert get_job_states(*jobs, waiter) == ["discarded"] * 4 + ["ready"]
    assert kit.find(jobs[0].job_id).errors[0].error_class == "jobkit.errors.JobExpired"


def test_a_job_that_has_started_does_not_expire(manual_worker):
    job = UniqueJob.set(expires_in=5).perform_later("key", fail=True)
    manual_worker.perform_due()
    manual_worker.advance_clock(60)
    assert get_job_states(job) == ["finished"]


def test_a_job_that_can_expire_does_not_replace_one_that_cannot(manual_worker):
    expiring = [UniqueJob.set(expires_in=5).perform_later("key") for _ in range(2)]
    lasting = UniqueJob.perform_later("key")
    assert get_job_states(*expiring, lasting) == ["ready", "discarded", "ready"]


def test_a_cancel_follows_a_job_that_is_requeued_while_it_waits(server_environment):
    store = server_environment.app_state.adapter.store
    job = EventJob.set(wait=60).perform_later()
    is_locking = threading.Event()
    event.listen(
        store.engine,
        "before_execute",
        lambda _, query, *__: query is operations._LOCK_ROW and is_locking.set(),
    )
    with ThreadPoolExecutor() as executor:
        with store.transaction() as connection:
            rows = connection.scalars(select(schema.jobs.c.id).with_for_update()).all()
            future = executor.submit(operations.cancel_job, store, job.job_id)
            assert is_locking.wait(20)
            requeue.release_rows(store, connection, rows)
        assert future.result() == "cancelled"
    assert get_job_states(job) == ["cancelled"]


def test_requeue_does_not_wait_for_an_uncommitted_job(server_environment):
    store = server_environment.app_state.adapter.store
    due_job = EventJob.set(wait=60).perform_later()
    server_environment.app_state.clock_offset += 60
    db.session.add(Account())
    uncommitted_job = EventJob.perform_later()
    db.session.flush()
    with ThreadPoolExecutor() as executor:
        try:
            assert executor.submit(maintenance.release_due_jobs, store, 10).result(20) == 1
        finally:
            db.session.commit()
    assert get_job_states(due_job, uncommitted_job) == ["ready", "ready"]
