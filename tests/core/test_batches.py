import pytest

from jobkit import SerializationError, UnsupportedFeature
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EventJob, FailingJob
from tests.sample.jobs.flow_control import LimitOneJob, SpawningJob, UniqueJob
from tests.support.manual_worker import ManualWorker


def create_batch(*members):
    callbacks = {event: EventJob(event) for event in ("on_success", "on_failure", "on_finish")}
    return kit.batch(iter(members), **callbacks)


def get_callback_keys(environment):
    return [key for key in environment.get_event_keys("ran") if str(key).startswith("on_")]


def get_batch_counts(batch):
    record = kit.find_batch(batch.batch_id)
    return record.total, record.pending, record.failed


def test_callbacks_run_once_after_last_member(manual_worker):
    batch = create_batch(EventJob(1), EventJob.set(wait=60).build(2), LimitOneJob("key"))
    manual_worker.perform_due()
    assert (get_batch_counts(batch), get_callback_keys(manual_worker.environment)) == (
        (3, 1, 0),
        [],
    )
    manual_worker.advance_clock(60)
    manual_worker.advance_clock(60)
    assert (get_batch_counts(batch), get_callback_keys(manual_worker.environment)) == (
        (3, 0, 0),
        ["on_success", "on_finish"],
    )


def test_empty_batch_succeeds(manual_worker):
    create_batch()
    manual_worker.perform_due()
    assert get_callback_keys(manual_worker.environment) == ["on_success", "on_finish"]


def test_failed_or_cancelled_member_triggers_on_failure(manual_worker):
    failing, cancelled = create_batch(FailingJob(), EventJob()), create_batch(member := EventJob())
    kit.cancel(member.job_id)
    manual_worker.perform_due()
    assert (
        sorted(get_callback_keys(manual_worker.environment))
        == ["on_failure"] * 2 + ["on_finish"] * 2
    )
    assert (get_batch_counts(failing), get_batch_counts(cancelled)) == ((2, 0, 1), (1, 0, 1))


def test_failures_count_even_when_no_history_is_kept(make_environment):
    environment = make_environment(JOBKIT_KEEP_FINISHED_FOR=0)
    create_batch(member := EventJob(), EventJob())
    kit.cancel(member.job_id)
    ManualWorker(environment).perform_due()
    assert get_callback_keys(environment) == ["on_failure", "on_finish"]


def test_retry_decrements_failed_count_of_open_batch(manual_worker):
    batch = create_batch(member := FailingJob(), EventJob.set(wait=60).build())
    manual_worker.perform_due()
    kit.retry(member.job_id)
    assert get_batch_counts(batch) == (2, 2, 0)


def test_discarded_duplicate_does_not_count_as_failure(manual_worker):
    create_batch(UniqueJob("key"), UniqueJob("key"))
    manual_worker.perform_due()
    assert get_callback_keys(manual_worker.environment) == ["on_success", "on_finish"]


def test_members_add_members(manual_worker):
    batch = create_batch(SpawningJob(2))
    manual_worker.perform_due()
    assert manual_worker.environment.get_event_keys() == [
        2,
        1,
        1,
        0,
        0,
        0,
        0,
        "on_success",
        "on_finish",
    ]
    assert get_batch_counts(batch) == (7, 0, 0)


def test_unserializable_member_prevents_storing_the_batch(manual_worker):
    with pytest.raises(SerializationError):
        create_batch(*map(EventJob, range(1500)), EventJob(object()))
    manual_worker.perform_due()
    assert not any(kit.counts().values())


@pytest.mark.parametrize(("end", "run_count"), [("commit", 3), ("rollback", 0)])
def test_batch_commits_or_rolls_back_with_transaction(manual_worker, end, run_count):
    db.session.add(Account())
    batch = create_batch(EventJob())
    getattr(db.session, end)()
    manual_worker.perform_due()
    assert len(manual_worker.environment.get_event_keys()) == run_count
    assert (kit.find_batch(batch.batch_id) is None) == (end == "rollback")


def test_batch_of_large_members_is_stored_by_every_driver(database_environment):
    batch = create_batch(*(EventJob('"' * 400_000) for _ in range(30)))
    assert get_batch_counts(batch) == (30, 30, 0)


def test_drain_waits_for_the_callbacks(database_environment):
    create_batch(*map(EventJob, range(100)))
    database_environment.drain("--processes", "2")
    assert sorted(database_environment.get_event_keys()[100:]) == ["on_finish", "on_success"]


def test_inline_adapter_rejects_batches(make_environment):
    make_environment(JOBKIT_QUEUE_ADAPTER="inline")
    with pytest.raises(UnsupportedFeature, match=r"batches.*inline"):
        create_batch(EventJob())
