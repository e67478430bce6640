import threading

from jobkit import perform_all_later
from jobkit.payload import Outcome
from jobkit.store import claims
from tests.sample import Account, db, kit
from tests.sample.jobs.flow_control import UniqueJob, UniqueUntilFinishedJob
from tests.support.manual_worker import get_job_states


def test_duplicate_is_discarded_and_references_original(manual_worker):
    first, second, other = [UniqueJob.perform_later(key) for key in "aab"]
    assert get_job_states(first, second, other) == ["ready", "discarded", "ready"]
    assert kit.find(second.job_id).duplicate_of == first.job_id


def test_default_key_is_the_bound_arguments(environment):
    same = [
        UniqueJob({"a": 1, "b": {1, 9}}),
        UniqueJob(key={"b": {9, 1}, "a": 1}),
        UniqueJob({"a": 1, "b": {1, 9}}, False),
    ]
    different = [UniqueJob(1), UniqueJob("1"), UniqueJob(1, fail=True)]
    perform_all_later(same + different)
    assert get_job_states(*same, *different) == ["ready", "discarded", "discarded", *["ready"] * 3]


def test_job_is_not_a_duplicate_of_claimed_job(manual_worker):
    UniqueJob.perform_later("key")
    manual_worker.claim()
    assert get_job_states(UniqueJob.perform_later("key"), UniqueJob.perform_later("key")) == [
        "ready",
        "discarded",
    ]


def test_job_is_duplicate_only_of_job_due_no_later(manual_worker):
    jobs = [UniqueJob.set(wait=wait).perform_later("key") for wait in (100, 200, 50, 0)]
    assert get_job_states(*jobs) == ["scheduled", "discarded", "scheduled", "ready"]
    manual_worker.advance_clock(100)
    assert get_job_states(*jobs) == ["finished", "discarded", "finished", "finished"]


def test_until_finished_holds_the_key_through_the_run_and_its_retries(manual_worker):
    UniqueUntilFinishedJob.perform_later("key")
    (payload,) = manual_worker.claim()
    assert get_job_states(UniqueUntilFinishedJob.perform_later("key")) == ["discarded"]
    manual_worker.record_outcome(
        payload, Outcome("retry", retry_at=manual_worker.app_state.now() + 10)
    )
    assert get_job_states(UniqueUntilFinishedJob.perform_later("key")) == ["discarded"]
    manual_worker.advance_clock(10)
    assert get_job_states(UniqueUntilFinishedJob.perform_later("key")) == ["ready"]


def test_requeued_job_does_not_conflict_with_its_duplicate(manual_worker):
    requeued = [UniqueJob.perform_later(key) for key in range(3)]
    claimed = manual_worker.claim(3)
    duplicates = [UniqueJob.perform_later(key) for key in range(3)]
    for payload, kind in zip(claimed, ["retry", "crashed", "failed"], strict=True):
        manual_worker.record_outcome(payload, Outcome(kind))
    manual_worker.dispatch()
    assert get_job_states(*requeued, *duplicates) == ["ready", "ready", "failed", *["ready"] * 3]


def test_cancelled_or_rolled_back_job_holds_no_key(manual_worker):
    kit.cancel(UniqueJob.perform_later("key").job_id)
    db.session.add(Account())
    UniqueJob.perform_later("key")
    db.session.rollback()
    assert get_job_states(UniqueJob.perform_later("key")) == ["ready"]


def test_one_job_runs_when_eight_producers_race(database_environment):
    errors = []

    def produce():
        with database_environment.app.app_context():
            try:
                for _ in range(125):
                    UniqueJob.perform_later("key")
            except Exception as error:
                errors.append(error)

    producers = [threading.Thread(target=produce) for _ in range(8)]
    for thread in producers:
        thread.start()
    for thread in producers:
        thread.join()
    database_environment.drain()
    assert (errors, database_environment.get_event_keys(), kit.counts()["discarded"]) == (
        [],
        ["key"],
        999,
    )


def test_job_is_not_a_duplicate_of_job_with_pending_cancel(manual_worker):
    original = UniqueJob.perform_later("key")
    (payload,) = manual_worker.claim()
    assert kit.cancel(original.job_id) == "requested"
    claims.release_claims(manual_worker.store, manual_worker.id, [payload.row])
    assert get_job_states(UniqueJob.perform_later("key")) == ["ready"]


def test_read_in_a_sqlite_write_transaction_does_not_wait_to_admit_a_job(environment):
    job = UniqueJob.perform_later("key")
    db.session.add(Account())
    db.session.flush()
    assert get_job_states(job) == ["blocked"]
    db.session.commit()
    assert get_job_states(job) == ["ready"]
