"""Workflows on real workers."""

from jobkit import perform_all_later
from tests.sample import kit
from tests.sample.jobs.workflows import APPROVED, ApprovalWorkflow, FanoutWorkflow


def test_children_and_events_resume_a_workflow_without_the_dispatcher(database_environment):
    (database_environment.directory / "queue.yml").write_text(
        "dispatchers: [{polling_interval: 3600}]"
    )
    database_environment.start_worker()
    assert kit.wait_for_result(FanoutWorkflow.perform_later(700), timeout=30) == 114_088_450
    workflow = ApprovalWorkflow.perform_later(1)
    database_environment.wait_for_state(workflow, "suspended")
    kit.send_event(workflow.job_id, APPROVED, 7)
    assert kit.wait_for_result(workflow, timeout=30) == 7


def test_pitfall_waiting_workflows_hold_no_thread_and_delay_no_exit(environment):
    perform_all_later(map(ApprovalWorkflow, range(20)))
    environment.drain("--threads", "1")
    assert kit.counts()["suspended"] == 20
