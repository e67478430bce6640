"""Limits keep their full capacity and their order across deploys, pauses and long histories."""

import pytest
from sqlalchemy import delete

from jobkit import limits_concurrency, perform_all_later, rate_limit, unique
from jobkit.payload import FINISHED
from jobkit.store import hold_counts, pausing, schema
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EventJob
from tests.sample.jobs.flow_control import LimitOneJob, TwoPerMinuteJob, UniqueJob
from tests.support.manual_worker import ManualWorker, get_job_states
from tests.support.waiting import wait_until


def define_job(name, decorator):
    return decorator(type(name, (EventJob,), {"__module__": __name__}))


def finish_next_job(manual_worker):
    manual_worker.record_outcome(manual_worker.claim()[0], FINISHED)
    manual_worker.dispatch()


def test_a_raised_limit_applies_to_the_oldest_waiters(database_environment):
    manual_worker = ManualWorker(database_environment)
    old_class = define_job("DeployedJob", limits_concurrency(to=1))
    old_jobs = [old_class.perform_later() for _ in range(8)]
    new_job = define_job("DeployedJob", limits_concurrency(to=5)).perform_later()
    manual_worker.dispatch()
    assert get_job_states(*old_jobs, new_job) == ["ready"] * 5 + ["blocked"] * 4


def test_a_group_regains_its_capacity_after_a_job_with_a_lower_limit(manual_worker):
    narrow = define_job("NarrowJob", limits_concurrency(to=1, group="mixed"))
    wide = define_job("WideJob", limits_concurrency(to=5, group="mixed"))
    jobs = [wide.perform_later(), narrow.perform_later(), *(wide.perform_later() for _ in range(6))]
    assert get_job_states(*jobs) == ["ready"] + ["blocked"] * 7
    finish_next_job(manual_worker)
    assert get_job_states(*jobs) == ["finished"] + ["ready"] * 5 + ["blocked"] * 2


@pytest.mark.parametrize("is_paused_first", [True, False])
def test_a_paused_queue_leaves_a_shared_rate_to_other_queues(manual_worker, is_paused_first):
    if is_paused_first:
        kit.pause("paused")
    paused = [TwoPerMinuteJob.set(queue="paused").perform_later(key) for key in "abc"]
    kit.pause("paused")
    perform_all_later(map(TwoPerMinuteJob, "xy"))
    manual_worker.perform_due()
    assert manual_worker.environment.get_event_keys() == ["x", "y"]
    assert get_job_states(*paused) == ["blocked"] * 3
    kit.resume("paused")
    for _ in range(2):
        manual_worker.advance_clock(60)
    assert manual_worker.environment.get_event_keys() == list("xyabc")


def test_resumed_jobs_precede_new_ones(manual_worker):
    kit.pause("default")
    perform_all_later(LimitOneJob("key", number) for number in range(12))
    kit.resume("default")
    LimitOneJob.perform_later("key", 12)
    manual_worker.perform_due()
    assert [e.number for e in manual_worker.environment.get_events("start")] == list(range(13))


def test_jobs_run_after_the_previous_release_resumes_their_queue(manual_worker):
    kit.pause("default")
    job = LimitOneJob.perform_later("key")
    manual_worker.advance_clock(5)
    with manual_worker.store.connect() as connection:
        connection.execute(delete(schema.pauses).where(schema.pauses.c.queue == "default"))
    pausing.wake_resumed_queues(manual_worker.store)
    manual_worker.perform_due()
    assert get_job_states(job) == ["finished"]


def test_a_locked_second_waiter_does_not_hold_up_the_first(server_environment):
    manual_worker = ManualWorker(server_environment)
    _, first, second = [LimitOneJob.perform_later("key") for _ in range(3)]
    db.session.add(Account())
    kit.cancel(second.job_id)
    finish_next_job(manual_worker)
    db.session.rollback()
    assert get_job_states(first, second) == ["ready", "blocked"]


def test_a_cached_count_neither_exceeds_a_rate_nor_strands_a_job(manual_worker, monkeypatch):
    monkeypatch.setattr(hold_counts, "_MIN_CACHED_COUNT", 1)
    monkeypatch.setattr(hold_counts, "_CACHE_SECONDS_PER_HOLD", 0.05)
    job_class = define_job("FivePerMinuteJob", rate_limit(5, per=60))
    for _ in range(8):
        job_class.perform_later()
    manual_worker.perform_due()
    assert kit.counts()["finished"] == 5
    manual_worker.app_state.clock_offset += 60
    wait_until(lambda: manual_worker.perform_due() or kit.counts()["finished"] == 8)


def test_bounded_scans_keep_limits_and_find_a_late_commit(server_environment, monkeypatch):
    monkeypatch.setattr(hold_counts.ScanBounds, "is_slow", True)
    monkeypatch.setattr(hold_counts, "_FULL_SCAN_TIME_SHARE", 1e-9)
    db.session.add(Account())
    late = LimitOneJob.perform_later("late")
    jobs = [
        job_class.set(immediately=True).perform_later("key")
        for job_class in (LimitOneJob, UniqueJob) * 2
    ]
    db.session.commit()
    ManualWorker(server_environment).dispatch()
    assert get_job_states(*jobs, late) == ["ready", "ready", "blocked", "discarded", "ready"]


def test_the_default_unique_key_covers_the_apps_metadata(environment):
    @unique(key=lambda metadata: metadata["tenant"])
    class TenantJob(EventJob): ...

    def enqueue(job, **metadata):
        job.metadata |= metadata
        return job.enqueue()

    jobs = [enqueue(UniqueJob("key"), tenant=tenant) for tenant in "aba"]
    jobs += [enqueue(UniqueJob("key"), tenant="b", trace_context={"id": 1})]
    jobs += [enqueue(TenantJob(key), tenant="a") for key in "xy"]
    assert get_job_states(*jobs) == [
        "ready",
        "ready",
        "discarded",
        "discarded",
        "ready",
        "discarded",
    ]
