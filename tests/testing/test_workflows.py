"""The `job_queue` fixture with workflows."""

from datetime import timedelta
from itertools import count

import pytest

from jobkit import Event, Job, ReplayMismatch, Workflow
from tests.sample import kit

PAID = Event("paid")
counter = count()


def call_gateway(cents):
    raise AssertionError("The test must not reach the gateway.")


def get_number(number):
    return number


class LookupJob(Job):
    def perform(self):
        raise AssertionError("The test must not run this child.")


class InvoiceWorkflow(Workflow):
    def perform(self):
        is_paid = self.wait_for_event(PAID, timeout=timedelta(days=30))
        self.sleep_for(timedelta(days=1))
        try:
            charge = self.run_step(call_gateway, 5)
        except ConnectionError:
            charge = "offline"
        return [is_paid, charge, self.run_job(LookupJob())]


class CountingWorkflow(Workflow):
    def perform(self, step_count):
        return sum(self.run_step(get_number, number) for number in range(step_count))


class BranchingWorkflow(Workflow):
    def perform(self):
        self.run_step(get_number if next(counter) % 2 else abs, 1)


@pytest.fixture
def app(environment):
    return environment.app


@pytest.mark.parametrize(("charge", "expected"), [("ch_1", "ch_1"), (ConnectionError(), "offline")])
def test_drain_skips_waits_and_uses_replaced_results(job_queue, charge, expected):
    job_queue.replace_result(call_gateway, charge)
    job_queue.replace_result(LookupJob, 7)
    started_at, workflow = job_queue.now, InvoiceWorkflow.perform_later()
    job_queue.drain()
    assert kit.find(workflow.job_id).result == [None, expected, 7]
    assert (job_queue.now - started_at).days == 31


def test_wait_for_result_advances_the_clock_only_to_its_timeout(job_queue):
    job_queue.replace_result(call_gateway, "ch_1")
    job_queue.replace_result(LookupJob, 7)
    workflow = InvoiceWorkflow.perform_later()
    with pytest.raises(TimeoutError, match="is suspended"):
        kit.wait_for_result(workflow, timeout=timedelta(days=29))
    job_queue.assert_enqueued(InvoiceWorkflow)
    kit.send_event(workflow.job_id, PAID)
    assert kit.wait_for_result(workflow, timeout=timedelta(days=2)) == [True, "ch_1", 7]


def test_replay_after_each_step_accepts_a_safe_workflow(job_queue):
    job_queue.replay_after_each_step()
    assert kit.wait_for_result(CountingWorkflow.perform_later(120), timeout=0) == sum(range(120))
    job_queue.assert_performed(CountingWorkflow, times=121)


def test_replay_after_each_step_detects_another_path(job_queue):
    job_queue.replay_after_each_step()
    BranchingWorkflow.perform_later()
    with pytest.raises(ReplayMismatch, match="took another path"):
        job_queue.drain()


def test_interrupt_stops_a_workflow_after_a_step(job_queue):
    job_queue.interrupt(CountingWorkflow, after="get_number")
    CountingWorkflow.perform_later(2)
    job_queue.drain()
    assert [job.status for job in job_queue.performed] == ["interrupted", "finished"]
