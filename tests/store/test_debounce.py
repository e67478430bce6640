import pytest

from jobkit import Job, debounce, limits_concurrency, perform_all_later, retry_on, unique
from jobkit.payload import FINISHED
from jobkit.testing import JobQueue
from tests.sample import Account, db, kit, record_event
from tests.support.manual_worker import ManualWorker, get_job_states


@debounce(10, key=lambda key: key, max_wait=25)
@retry_on(ConnectionError, wait=5)
class SaveJob(Job):
    def perform(self, key, version=0, fail=False):
        record_event("ran", f"{key}{version}")
        if fail and self.executions == 1:
            raise ConnectionError


def test_one_run_follows_the_last_enqueue_with_its_arguments(manual_worker):
    first, other = SaveJob.perform_later("a", 1), SaveJob.perform_later("b", 1)
    manual_worker.advance_clock(7)
    last = SaveJob.perform_later("a", 2)
    assert get_job_states(first, other, last) == ["discarded", "scheduled", "scheduled"]
    assert kit.find(first.job_id).duplicate_of == last.job_id
    manual_worker.advance_clock(7)
    assert manual_worker.environment.get_event_keys() == ["b1"]
    manual_worker.advance_clock(3)
    assert manual_worker.environment.get_event_keys() == ["b1", "a2"]


def test_a_steady_stream_runs_every_max_wait(manual_worker):
    for version in range(6):
        SaveJob.perform_later("a", version)
        manual_worker.advance_clock(9)
    assert manual_worker.environment.get_event_keys() == ["a2", "a5"]


def test_a_due_job_keeps_its_position_in_a_backlog(manual_worker):
    due = SaveJob.perform_later("a", 1)
    manual_worker.app_state.clock_offset += 10
    manual_worker.dispatch()
    assert get_job_states(due, SaveJob.perform_later("a", 2)) == ["ready", "scheduled"]


def test_an_enqueue_merges_into_no_started_run_or_its_retry(manual_worker):
    SaveJob.perform_later("a", 1, fail=True)
    manual_worker.advance_clock(10)
    SaveJob.perform_later("a", 2)
    manual_worker.advance_clock(10)
    assert manual_worker.environment.get_event_keys() == ["a1", "a1", "a2"]


def test_the_last_job_of_a_bulk_enqueue_survives_whatever_its_priority(manual_worker):
    jobs = [SaveJob.set(priority=-version).build("a", version) for version in range(3)]
    perform_all_later(jobs)
    assert [kit.find(job.job_id).duplicate_of for job in jobs] == [jobs[2].job_id] * 2 + [None]


@pytest.mark.parametrize(("expires_in", "expected"), [(None, ["a2"]), (60, ["a2"]), (5, [])])
def test_the_survivor_expires_when_the_last_merged_job_would(manual_worker, expires_in, expected):
    SaveJob.set(expires_in=expires_in).perform_later("a", 1)
    SaveJob.set(expires_in=2).perform_later("a", 2)
    manual_worker.advance_clock(10)
    assert manual_worker.environment.get_event_keys() == expected


def test_a_rolled_back_enqueue_supersedes_nothing(database_environment):
    SaveJob.perform_later("a", 1)
    db.session.add(Account())
    SaveJob.perform_later("a", 2)
    db.session.rollback()
    ManualWorker(database_environment).advance_clock(10)
    assert database_environment.get_event_keys() == ["a1"]


def test_the_last_commit_survives(server_environment):
    db.session.add(Account())
    SaveJob.perform_later("a", 1)
    SaveJob.set(immediately=True).perform_later("a", 2)
    db.session.commit()
    ManualWorker(server_environment).advance_clock(10)
    assert server_environment.get_event_keys() == ["a1"]


def test_a_cancelled_job_does_not_take_its_successor_with_it(manual_worker):
    cancelled = SaveJob.perform_later("a", 1)
    kit.cancel(cancelled.job_id)
    successor = SaveJob.perform_later("a", 2)
    manual_worker.advance_clock(10)
    assert get_job_states(cancelled, successor) == ["cancelled", "finished"]


def test_a_batch_ends_when_its_survivor_has(manual_worker):
    batch = kit.batch(SaveJob("a", version) for version in range(3))
    manual_worker.advance_clock(10)
    record = kit.find_batch(batch.batch_id)
    assert (record.pending, record.failed, bool(record.finished_at)) == (0, 0, True)
    assert manual_worker.environment.get_event_keys() == ["a2"]


def test_a_limit_applies_once_the_job_is_due(manual_worker):
    @limits_concurrency()
    class SerialSaveJob(SaveJob): ...

    jobs = [SerialSaveJob.perform_later(key) for key in "ab"]
    manual_worker.app_state.clock_offset += 10
    [payload] = manual_worker.claim(2)
    manual_worker.record_outcome(payload, FINISHED)
    manual_worker.dispatch()
    assert get_job_states(*jobs) == ["finished", "ready"]


def test_the_default_key_is_the_arguments_and_metadata_in_the_test_kit(environment):
    @debounce(10)
    class ReindexJob(SaveJob): ...

    with JobQueue(environment.app) as job_queue:
        for key, tenant in ["ax", "ax", "bx", "ay"]:
            job = ReindexJob(key)
            job.metadata["tenant"] = tenant
            job.enqueue()
        job_queue.travel(10)
    assert sorted(environment.get_event_keys()) == ["a0", "a0", "b0"]


def test_invalid_declarations_are_rejected():
    with pytest.raises(TypeError, match=r"both @unique, .* and @debounce"):
        unique()(type("UniqueSaveJob", (SaveJob,), {}))
    with pytest.raises(TypeError, match="needs its wait"):
        debounce(SaveJob)
    with pytest.raises(ValueError, match="wait=0 must be longer than zero"):
        debounce(0)
    with pytest.raises(ValueError, match="max_wait=1 must be at least wait=2"):
        debounce(2, max_wait=1)
