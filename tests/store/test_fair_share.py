from collections import Counter

import pytest
from sqlalchemy import select

from jobkit import Job, fair_share, limits_concurrency, perform_all_later
from jobkit.adapters.stored import get_store
from jobkit.payload import Outcome
from jobkit.runtime.worker.queue_selector import QueueSelector
from jobkit.store import fair_share as fair_share_store
from jobkit.store import schema
from jobkit.testing import JobQueue
from tests.sample import kit, record_event
from tests.sample.jobs.basic import EventJob


@fair_share(lambda tenant: tenant, weight=lambda weight: weight)
class TenantJob(Job):
    def perform(self, tenant, number=0, weight=1):
        record_event("ran", f"{tenant}{number}")


def enqueue(tenant, count, weight=1, **options):
    jobs = [TenantJob.set(**options).build(tenant, number, weight) for number in range(count)]
    perform_all_later(jobs)
    return {job.job_id: f"{tenant}{number}" for number, job in enumerate(jobs)}


def create_selector(manual_worker):
    return QueueSelector(manual_worker.store, manual_worker.id, ["*"], "ready", 0)


def claim_labels(selector, labels, count, claim_size=1):
    claimed = []
    while len(claimed) < count:
        claimed += selector.claim(min(claim_size, count - len(claimed)))
    return [labels[payload.job_id] for payload in claimed]


@pytest.mark.parametrize("claim_size", [1, 50])
def test_keys_take_turns_and_keep_their_order(manual_worker, claim_size):
    labels = enqueue("a", 5) | enqueue("b", 2) | enqueue("c", 1)
    assert kit.counts()["ready"] == 8
    order = claim_labels(create_selector(manual_worker), labels, 8, claim_size)
    assert order == ["a0", "b0", "c0", "a1", "b1", "a2", "a3", "a4"]


@pytest.mark.parametrize(("claim_size", "weights"), [(1, (1, 3)), (7, (0.5, 1.5)), (40, (10, 30))])
def test_turns_are_proportional_to_weight_across_workers(manual_worker, claim_size, weights):
    labels = enqueue("a", 100, weights[0]) | enqueue("b", 100, weights[1])
    selectors = [create_selector(manual_worker) for _ in range(2)]
    tenants = Counter(
        label[0]
        for selector in selectors
        for label in claim_labels(selector, labels, 40, claim_size)
    )
    assert tenants["a"] == pytest.approx(20, abs=2)


def test_mariadb_reads_only_the_first_rows_of_a_key(make_environment):
    store = get_store(make_environment("mariadb").app_state)
    perform_all_later(TenantJob(f"tenant{number % 10}") for number in range(5000))
    with store.connect() as connection:
        key = connection.scalar(select(schema.jobs.c.share_key).limit(1))
        scope = {"queue": "default", "priority": 0}
        connection.exec_driver_sql("FLUSH STATUS")
        rows = fair_share_store._Reader(store.dialect, connection, scope, ()).read_rows([key], 5)
        _, read_count = connection.exec_driver_sql("SHOW STATUS LIKE 'Handler_read_next'").one()
    assert (len(rows[key]), int(read_count) <= 5) == (5, True)


def test_jobs_without_a_key_share_one_turn(manual_worker):
    labels = {EventJob.perform_later().job_id: "plain" for _ in range(3)}
    labels |= enqueue(None, 1) | enqueue("a", 2) | enqueue("b", 2)
    order = claim_labels(create_selector(manual_worker), labels, 8)
    assert order == ["plain", "a0", "b0", "plain", "a1", "b1", "plain", "None0"]


def test_a_new_key_waits_for_at_most_one_round(manual_worker):
    labels, selector = enqueue("a", 50), create_selector(manual_worker)
    claim_labels(selector, labels, 10, claim_size=5)
    labels |= enqueue("b", 1)
    assert "b0" in claim_labels(selector, labels, 2)


def test_priority_precedes_turns_within_and_across_queues(manual_worker):
    labels = enqueue("a", 2, priority=1) | enqueue("b", 2) | enqueue("c", 1, priority=2, queue="x")
    labels[EventJob.set(priority=-1, queue="y").perform_later().job_id] = "urgent"
    labels[EventJob.set(priority=3).perform_later().job_id] = "last"
    order = claim_labels(create_selector(manual_worker), labels, 7, claim_size=10)
    assert order == ["urgent", "b0", "b1", "a0", "a1", "c0", "last"]


def test_every_key_gets_a_turn_when_a_round_has_several_pages(manual_worker, monkeypatch):
    monkeypatch.setattr(fair_share_store, "_MAX_PAGE_SIZE", 3)
    labels = {}
    for tenant in "abcdefghij":
        labels |= enqueue(tenant, 4)
    order = claim_labels(create_selector(manual_worker), labels, 40, claim_size=2)
    assert {label[0] for label in order[:20]} == set("abcdefghij")
    assert sorted(order, key=lambda label: label[0]) == sorted(labels.values())


@pytest.mark.parametrize("kind", ["retry", "crashed", "interrupted", "failed"])
def test_a_requeued_job_keeps_its_key(manual_worker, kind):
    labels = enqueue("b", 1)
    [payload] = manual_worker.claim()
    labels |= {EventJob.perform_later().job_id: "plain" for _ in range(5)} | enqueue("a", 5)
    manual_worker.record_outcome(payload, Outcome(kind, retry_at=1 if kind == "retry" else None))
    if kind == "failed":
        kit.retry(payload.job_id)
    assert "b0" in claim_labels(create_selector(manual_worker), labels, 3)


def test_delayed_and_limited_jobs_take_turns(manual_worker):
    @limits_concurrency(to=10)
    class LimitedTenantJob(TenantJob): ...

    labels = {LimitedTenantJob.perform_later("a", n).job_id: f"a{n}" for n in range(3)}
    labels |= enqueue("b", 2, wait=60)
    manual_worker.app_state.clock_offset += 60
    manual_worker.dispatch()
    assert claim_labels(create_selector(manual_worker), labels, 4) == ["a0", "b0", "a1", "b1"]


def test_the_test_kit_runs_keys_in_turn(environment):
    @fair_share(lambda metadata: metadata["tenant"])
    class MetadataJob(EventJob): ...

    with JobQueue(environment.app) as job_queue:
        for key in ["a0", "a1", "a2", "b0", "b1"]:
            job = MetadataJob(key)
            job.metadata["tenant"] = key[0]
            job.enqueue()
        job_queue.perform_enqueued()
    assert environment.get_event_keys() == ["a0", "b0", "a1", "b1", "a2"]


@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf"), "3"])
def test_an_invalid_weight_is_rejected(environment, weight):
    with pytest.raises(ValueError, match=r"weight of @fair_share must be a number from 0\.001"):
        fair_share("key", weight=weight)
    if weight in (0, -1, "3"):
        with pytest.raises(ValueError, match="weight of TenantJob must be a number"):
            TenantJob.perform_later("a", weight=weight)


def test_the_decorator_needs_a_key():
    with pytest.raises(TypeError, match="needs a key"):
        fair_share(EventJob)
