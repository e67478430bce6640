import os
import signal
import threading

import pytest

from jobkit import Job, limits_concurrency, perform_all_later, rate_limit, unique
from jobkit.payload import FINISHED, Outcome
from jobkit.runtime.supervisor.heartbeat import HeartbeatMonitor
from jobkit.store import processes
from jobkit.store.hold_counts import ScanBounds
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EventJob
from tests.sample.jobs.flow_control import (
    DiscardOnConflictJob,
    LimitOneJob,
    LimitThreeJob,
    UniqueJob,
)
from tests.support.manual_worker import ManualWorker, get_job_states


def test_each_key_has_its_own_slots(manual_worker):
    jobs = [LimitThreeJob.perform_later(key) for key in "aaaab"]
    assert get_job_states(*jobs) == ["ready", "ready", "ready", "blocked", "ready"]


@pytest.mark.parametrize(
    "outcome",
    [
        FINISHED,
        Outcome("failed"),
        Outcome("discarded"),
        Outcome("cancelled"),
        Outcome("retry", retry_at=4e9),
    ],
    ids=lambda outcome: outcome.kind,
)
def test_any_end_of_a_run_frees_its_slot_for_one_waiter(manual_worker, outcome):
    _, *waiters = [LimitOneJob.perform_later("key") for _ in range(3)]
    manual_worker.record_outcome(manual_worker.claim()[0], outcome)
    manual_worker.dispatch()
    assert get_job_states(*waiters) == ["ready", "blocked"]


@pytest.mark.parametrize("remove", ["cancel", "discard"])
def test_removing_a_ready_job_frees_its_slot_and_a_blocked_one_frees_none(manual_worker, remove):
    holder, *waiters = [LimitOneJob.perform_later("key") for _ in range(4)]
    getattr(kit, remove)(waiters[0].job_id)
    manual_worker.dispatch()
    assert get_job_states(*waiters[1:]) == ["blocked", "blocked"]
    getattr(kit, remove)(holder.job_id)
    manual_worker.dispatch()
    assert get_job_states(*waiters[1:]) == ["ready", "blocked"]


def test_waiters_are_admitted_by_priority_then_age(manual_worker):
    assert get_job_states(LimitOneJob.set(priority=9).perform_later("key", 0)) == ["ready"]
    for number, priority in [(2, 0), (3, 0), (1, -1)]:
        LimitOneJob.set(priority=priority, queue=f"q{number}").perform_later("key", number)
    manual_worker.perform_due()
    assert [event.number for event in manual_worker.environment.get_events("start")] == [0, 1, 2, 3]


def test_delayed_job_takes_its_slot_only_when_it_is_due(manual_worker):
    later = LimitOneJob.set(wait=60).perform_later("key")
    now = LimitOneJob.perform_later("key")
    assert get_job_states(later, now) == ["scheduled", "ready"]
    manual_worker.app_state.clock_offset += 60
    manual_worker.dispatch()
    assert get_job_states(later, now) == ["blocked", "ready"]


def test_duplicate_outcome_frees_one_slot(manual_worker):
    _, *waiters = [LimitOneJob.perform_later("key") for _ in range(3)]
    (payload,) = manual_worker.claim()
    for _ in range(2):
        manual_worker.record_outcome(payload, FINISHED)
        manual_worker.dispatch()
    assert get_job_states(*waiters) == ["ready", "blocked"]


def test_reclaimed_holder_that_finishes_late_frees_no_slot(database_environment):
    jobs = [LimitOneJob.perform_later("key") for _ in range(3)]
    slow = ManualWorker(database_environment)
    (late,) = slow.claim()
    processes.delete_processes(slow.store, [slow.id])
    HeartbeatMonitor(slow.adapter.runtime_context, processes.ProcessDetails(), dict).tick()
    other = ManualWorker(database_environment)
    (reclaimed,) = other.claim(3)
    slow.record_outcome(late, FINISHED)
    restarted = ManualWorker(database_environment)
    assert (restarted.claim(3), get_job_states(*jobs)) == ([], ["running", "blocked", "blocked"])
    other.record_outcome(reclaimed, FINISHED)
    restarted.claim(3)
    assert get_job_states(*jobs) == ["finished", "running", "blocked"]


def test_crashed_holder_keeps_its_slot(manual_worker):
    jobs = [LimitOneJob.perform_later("key") for _ in range(2)]
    manual_worker.record_outcome(manual_worker.claim()[0], Outcome("crashed"))
    manual_worker.dispatch()
    assert get_job_states(*jobs) == ["ready", "blocked"]


def test_discard_on_conflict_discards_new_job_but_not_retry(manual_worker):
    retried, new_job = (
        DiscardOnConflictJob.perform_later("key", fail=True),
        DiscardOnConflictJob.perform_later("key"),
    )
    manual_worker.perform_due()
    holder = DiscardOnConflictJob.perform_later("key")
    manual_worker.app_state.clock_offset += 60
    manual_worker.dispatch()
    assert get_job_states(retried, new_job, holder) == ["blocked", "discarded", "ready"]


def test_classes_in_one_group_share_their_limit(environment):
    @limits_concurrency(key=lambda key: key, group="shared")
    class FirstJob(EventJob): ...

    @limits_concurrency(key=lambda key: key, group="shared")
    class SecondJob(EventJob): ...

    db.session.add(account := Account())
    db.session.commit()
    jobs = [
        FirstJob.perform_later(account),
        SecondJob.perform_later(key=account),
        LimitOneJob.perform_later(account),
    ]
    assert get_job_states(*jobs) == ["ready", "blocked", "ready"]


@pytest.mark.parametrize(
    "decorator", [limits_concurrency, unique, lambda key: rate_limit(1, key=key)]
)
def test_key_that_names_no_parameter_is_rejected_at_definition(decorator):
    with pytest.raises(TypeError, match=r"asks for 'ordr', but its perform\(\) takes \(order\)"):

        @decorator(key=lambda ordr: ordr)
        class MisspeltJob(Job):
            def perform(self, order): ...


def test_subclass_is_checked_against_the_key_that_it_inherits():
    with pytest.raises(TypeError, match="asks for 'key'"):

        class RenamedJob(LimitOneJob):
            def perform(self, other): ...


def test_open_transactions_with_keys_in_opposite_order_do_not_wait(server_environment):
    barrier, errors = threading.Barrier(2, timeout=20), []

    def enqueue(keys):
        with server_environment.app.app_context():
            try:
                db.session.add(Account())
                for key in keys:
                    LimitOneJob.perform_later(key)
                    UniqueJob.perform_later(key)
                    barrier.wait()
                db.session.commit()
            except Exception as error:
                errors.append(error)

    threads = [threading.Thread(target=enqueue, args=[keys]) for keys in ("ab", "ba")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    ManualWorker(server_environment).perform_due()
    assert (errors, kit.counts()["finished"], kit.counts()["discarded"]) == ([], 6, 2)


def test_waiter_is_admitted_after_its_cancel_rolls_back(server_environment):
    manual_worker = ManualWorker(server_environment)
    _, waiter = [LimitOneJob.perform_later("key") for _ in range(2)]
    db.session.add(Account())
    kit.cancel(waiter.job_id)
    manual_worker.perform_due()
    db.session.rollback()
    manual_worker.advance_clock(1)
    assert get_job_states(waiter) == ["finished"]


def test_killed_holders_slot_is_freed_by_its_recovery(database_environment):
    jobs = [LimitOneJob.perform_later("key", number, barrier="barrier") for number in range(2)]
    database_environment.start_worker()
    os.kill(database_environment.wait_for_event("start").pid, signal.SIGKILL)
    database_environment.wait_for_event("start", times=2)
    database_environment.release_barrier()
    database_environment.wait_for_state(jobs[1], "finished")
    assert [event.number for event in database_environment.get_events("start")] == [0, 0, 1]


def test_no_waiter_is_missed_when_enqueues_race_with_finishes(database_environment):
    database_environment.start_worker("--processes", "2", "--log-level", "warning")
    for number in range(500):
        LimitOneJob.perform_later(number // 10, number)
    database_environment.wait_for_count("finished", 500, timeout=120)
    assert {e.event for e in database_environment.get_events(key=7)[::2]} == {"start"}


def test_flow_control_holds_on_the_async_adapter(environment):
    environment.configure(JOBKIT_QUEUE_ADAPTER="async")
    perform_all_later(LimitOneJob("key", number, 0.002) for number in range(20))
    batch = kit.batch([UniqueJob("key"), UniqueJob("key")], on_success=EventJob("closed"))
    environment.wait_for_count("finished", 22)
    assert [e.event for e in environment.get_events(key="key") if e.event != "ran"] == [
        "start",
        "end",
    ] * 20
    assert (environment.get_event_keys(), kit.find_batch(batch.batch_id).pending) == (
        ["key", "closed"],
        0,
    )


def test_job_that_replaces_a_cancelled_one_is_not_discarded_for_it(manual_worker):
    kit.cancel(DiscardOnConflictJob.perform_later("key").job_id)
    assert get_job_states(
        DiscardOnConflictJob.perform_later("key"), DiscardOnConflictJob.perform_later("key")
    ) == [
        "ready",
        "discarded",
    ]


def test_locked_waiter_reserves_slot_only_on_its_own_key(server_environment):
    manual_worker = ManualWorker(server_environment)
    DiscardOnConflictJob.perform_later("other")
    _, waiter = [LimitOneJob.perform_later("key") for _ in range(2)]
    running = manual_worker.claim(2)
    db.session.add(Account())
    kit.cancel(waiter.job_id)
    for payload in running:
        manual_worker.record_outcome(payload, FINISHED)
    assert get_job_states(DiscardOnConflictJob.set(immediately=True).perform_later("other")) == [
        "ready"
    ]


@pytest.mark.parametrize("kind", ["crashed", "interrupted"])
def test_requeued_job_is_not_overtaken_while_admission_scans_are_bounded(
    manual_worker, monkeypatch, kind
):
    monkeypatch.setattr(ScanBounds, "begin_pass", lambda self: setattr(self, "is_full_scan", False))
    for number in range(3):
        get_job_states(LimitOneJob.perform_later("key", number))
    [payload] = manual_worker.claim()
    manual_worker.record_outcome(payload, Outcome(kind))
    manual_worker.perform_due()
    assert [event.number for event in manual_worker.environment.get_events("start")] == [0, 1, 2]


def test_job_that_is_interrupted_in_a_paused_queue_frees_its_slot(manual_worker):
    first = LimitOneJob.set(queue="paused").perform_later("key")
    [payload] = manual_worker.claim()
    second = LimitOneJob.perform_later("key")
    kit.pause("paused")
    manual_worker.advance_clock(2)
    manual_worker.record_outcome(payload, Outcome("interrupted"))
    manual_worker.dispatch()
    assert get_job_states(first, second) == ["blocked", "ready"]
