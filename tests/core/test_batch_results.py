"""What a batch's callback can read, and what a member that runs again adds."""

from jobkit import Job, retry_on
from jobkit.payload import Outcome
from jobkit.store import batches, maintenance
from tests.sample import kit, record_event
from tests.sample.jobs.basic import EchoJob, EventJob, FailingJob


class SummaryJob(Job):
    keep_result = True

    def perform(self):
        return kit.find_batch(self.batch.batch_id).failed, self.batch.get_results()


class AddingJob(Job):
    def perform(self):
        for key in "aab":
            self.batch.add([EventJob(key)])


@retry_on(ConnectionError, wait=0)
class PagingJob(Job):
    def perform(self):
        @self.step(start=0)
        def pages(step):
            while step.cursor < 3:
                self.batch.add([EventJob("page")])
                if self.executions == 1 and step.cursor == 1:
                    raise ConnectionError
                step.advance()

        record_event("done")


def test_callback_reads_results_in_order_whatever_is_pruned(manual_worker):
    members = [EchoJob.set(wait=10).build("late"), FailingJob(), EchoJob({1}), EchoJob(None)]
    kit.batch(members, on_finish=(summary := SummaryJob.set(wait=60).build()))
    manual_worker.advance_clock(100)
    assert kit.find(summary.job_id).state == "scheduled"  # Its wait counts from the batch's end.
    store = manual_worker.store
    assert maintenance.prune_history(store, "finished", store.now()) == 3
    assert batches.prune_batches(store, store.now()) == 0
    manual_worker.advance_clock(61)
    assert kit.find(summary.job_id).result == (1, ["late", {1}, None])
    assert batches.prune_batches(store, store.now()) == 1


def test_member_that_runs_again_adds_its_jobs_once(manual_worker):
    batch = kit.batch([AddingJob(), AddingJob()])
    [payload] = manual_worker.claim()
    manual_worker.execute(payload)
    manual_worker.record_outcome(payload, Outcome("crashed"))
    manual_worker.perform_due()
    assert sorted(manual_worker.environment.get_event_keys()) == list("aaaabb")
    assert kit.find_batch(batch.batch_id).total == 8


def test_resumed_step_still_adds_equal_jobs_at_later_cursors(manual_worker):
    kit.batch([PagingJob()])
    manual_worker.perform_due()
    assert manual_worker.environment.get_event_keys() == ["page"] * 3


def test_callback_cannot_add_members(manual_worker):
    kit.batch([], on_finish=(callback := AddingJob()))
    manual_worker.perform_due()
    assert "Start another with kit.batch()" in kit.find(callback.job_id).errors[0].message
