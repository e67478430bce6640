"""Sleeps, events, and waiting for a result."""

from datetime import UTC, datetime, timedelta

import pytest

from jobkit import (
    ConfigurationError,
    Event,
    JobFailed,
    JobKitError,
    UncommittedJobs,
    UnsupportedFeature,
    Workflow,
    WorkflowError,
    limits_concurrency,
    retry_on,
    unique,
)
from jobkit.admin import workflows
from jobkit.store import maintenance
from tests.core.workflows.support import (
    CallJob,
    ScriptedWorkflow,
    add_item,
    failing,
    find,
    get_item_numbers,
    record_call,
    run,
    start,
)
from tests.sample import Item, db, kit
from tests.sample.jobs.basic import EchoJob
from tests.support.manual_worker import ManualWorker

APPROVED, REJECTED = Event("approved", str), Event("rejected", int)


def wait_for_approval(workflow):
    return workflow.wait_for_event(APPROVED, timeout=60)


@limits_concurrency(to=1)
@retry_on(ConnectionError, attempts=1)
class LimitedWorkflow(ScriptedWorkflow):
    timeout = 5


@unique()
class UniqueEchoJob(EchoJob):
    pass


def test_pitfall_suspended_workflow_holds_no_slot_connection_or_attempt(manual_worker):
    def body(workflow):
        workflow.run_step(add_item, 1)
        workflow.sleep_for(timedelta(days=1))
        workflow.sleep_until(datetime.now(UTC) + timedelta(days=2))

    started = [start(body, workflow_class=LimitedWorkflow) for _ in range(2)]
    manual_worker.perform_due()
    db.session.remove()
    assert db.engine.pool.checkedout() == 0
    for hours, state in [(23, "suspended"), (2, "suspended"), (24, "finished")]:
        assert [(find(job).state, find(job).executions) for job in started] == [
            ("suspended", 0)
        ] * 2
        manual_worker.advance_clock(hours * 3600)
        assert {find(job).state for job in started} == {state}
    assert get_item_numbers() == [1, 1]


def test_pitfall_early_events_are_buffered_and_consumed_in_order(manual_worker):
    def body(workflow):
        workflow.sleep_for(10)
        return [workflow.wait_for_event(APPROVED, timeout=5) for _ in range(3)]

    workflow = start(body)
    assert kit.send_event(workflow.job_id, APPROVED, "before the start")
    manual_worker.perform_due()
    assert kit.send_event(workflow.job_id, APPROVED, "during the sleep")
    manual_worker.advance_clock(11)
    assert find(workflow).state == "suspended"
    manual_worker.advance_clock(6)
    assert find(workflow).result == ["before the start", "during the sleep", None]
    assert not kit.send_event(workflow.job_id, APPROVED, "too late")


def test_pitfall_first_of_several_events_ends_the_wait(manual_worker):
    def body(workflow):
        return workflow.wait_for_event(APPROVED, REJECTED, timeout=None)

    workflow = run(manual_worker, body)
    kit.send_event(workflow.job_id, Event("other"))
    assert find(workflow).state == "suspended"
    kit.send_event(workflow.job_id, REJECTED, 0)
    assert find(workflow).state == "ready"  # Without a dispatcher.
    kit.send_event(workflow.job_id, APPROVED, "second")
    manual_worker.perform_due()
    assert find(workflow).result == 0


def test_event_between_the_check_and_the_suspension_is_not_lost(manual_worker):
    workflow = start(wait_for_approval)
    [payload] = manual_worker.claim()
    outcome = manual_worker.execute(payload)
    kit.send_event(workflow.job_id, APPROVED, "in the gap")
    manual_worker.record_outcome(payload, outcome)
    manual_worker.perform_due()
    assert find(workflow).result == "in the gap"


@pytest.mark.parametrize("has_own_database", [False, True])
def test_event_commits_or_rolls_back_with_the_callers_writes(
    database_environment, has_own_database, tmp_path
):
    if has_own_database:
        database_environment.configure(JOBKIT_DATABASE_URI=f"sqlite:///{tmp_path}/queue.sqlite3")
        db.create_all()
    worker = ManualWorker(database_environment)
    workflow = run(worker, wait_for_approval)
    for payload, end_transaction in [("lost", db.session.rollback), ("kept", db.session.commit)]:
        db.session.add(Item(number=1))
        assert kit.send_event(workflow.job_id, APPROVED, payload)
        assert find(workflow).state == "suspended"
        end_transaction()
    worker.perform_due()
    assert find(workflow).result == "kept"


def test_event_reaches_a_workflow_enqueued_in_the_same_transaction(manual_worker):
    db.session.add(Item(number=1))
    workflow = start(wait_for_approval)
    assert kit.send_event(workflow.job_id, APPROVED, "together")
    db.session.commit()
    manual_worker.perform_due()
    assert find(workflow).result == "together"


@unique(until="finished")
class UniqueWorkflow(ScriptedWorkflow):
    pass


@pytest.mark.parametrize("is_in_transaction", [False, True])
def test_event_for_a_duplicate_reaches_the_survivor(manual_worker, is_in_transaction):
    survivor = run(manual_worker, wait_for_approval, workflow_class=UniqueWorkflow)
    if is_in_transaction:
        db.session.add(Item(number=1))
    duplicate = start(wait_for_approval, workflow_class=UniqueWorkflow)
    assert kit.send_event(duplicate.job_id, APPROVED, "forwarded")
    db.session.commit()
    manual_worker.perform_due()
    assert find(survivor).result == "forwarded"


def test_step_sends_an_event_to_a_workflow_that_it_enqueued(make_environment, tmp_path):
    environment = make_environment(JOBKIT_DATABASE_URI=f"sqlite:///{tmp_path}/queue.sqlite3")

    def start_and_approve():
        job_id = start(wait_for_approval).job_id
        assert kit.send_event(job_id, APPROVED, "from a step")
        return job_id

    def body(workflow):
        return workflow.run_step(start_and_approve)

    assert kit.find(run(ManualWorker(environment), body).result).result == "from a step"


def test_invalid_event_is_rejected_or_skipped(worker, caplog):
    workflow = run(worker, wait_for_approval)
    with pytest.raises(TypeError, match="must not be None"):
        kit.send_event(workflow.job_id, APPROVED, None)
    with pytest.raises(TypeError, match="got a int"):
        kit.send_event(workflow.job_id, APPROVED, 5)
    with pytest.raises(WorkflowError, match="CallJob is not a Workflow"):
        kit.send_event(CallJob.perform_later(1).job_id, APPROVED, "x")
    kit.send_event(workflow.job_id, Event("approved", object), 5)  # As the command line does.
    worker.perform_due()
    assert "ignores an invalid 'approved' event" in caplog.text
    kit.send_event(workflow.job_id, APPROVED, "valid")
    worker.perform_due()
    assert find(workflow).result == "valid"


def test_operator_skips_only_the_sleep_that_was_shown(manual_worker):
    def body(workflow):
        workflow.sleep_for(60)
        workflow.sleep_for(60)

    workflow = run(manual_worker, body)
    for expected in (True, False):
        assert workflows.skip_sleep(manual_worker.app_state, workflow.job_id, 1) is expected
        manual_worker.perform_due()
    history = workflows.read_history(manual_worker.app_state, workflow.job_id)
    assert [entry.state for entry in history] == ["finished", "waiting"]


def test_wait_for_result_returns_raises_and_follows_duplicates(worker):
    first, duplicate = UniqueEchoJob.perform_later(5), UniqueEchoJob.perform_later(5)
    with pytest.raises(TimeoutError, match=f"{first.job_id} is ready after 0.01 seconds"):
        kit.wait_for_result(duplicate, timeout=0.01)
    failing.add("step")

    def body(workflow):
        workflow.run_step(record_call, "step")

    failed = run(worker, body)
    assert kit.wait_for_result(duplicate.job_id, timeout=0) == 5
    with pytest.raises(JobFailed) as raised:
        kit.wait_for_result(failed.job_id, timeout=600)
    assert vars(raised.value) == {
        "job_id": failed.job_id,
        "state": "failed",
        "error_class": "ConnectionError",
    }


def test_wait_for_result_raises_at_once_if_no_result_can_come(environment):
    with pytest.raises(ConfigurationError, match="Set keep_result = True"):
        kit.wait_for_result(CallJob.perform_later(1).job_id, timeout=600)
    db.session.add(Item(number=1))
    job = EchoJob.perform_later(1)
    with pytest.raises(UncommittedJobs, match=r"Call commit\(\)"):
        kit.wait_for_result(job, timeout=600)
    db.session.rollback()
    with pytest.raises(JobKitError, match="There is no job"):
        kit.wait_for_result(job, timeout=600)


def test_adapter_without_workflows_rejects_them(make_environment):
    make_environment(JOBKIT_QUEUE_ADAPTER="inline")
    with pytest.raises(UnsupportedFeature, match=r"ScriptedWorkflow needs workflows.*inline"):
        start(wait_for_approval)


def test_async_adapter_runs_a_workflow(make_environment):
    make_environment(JOBKIT_QUEUE_ADAPTER="async")

    def body(workflow):
        workflow.run_step(add_item, 1)
        workflow.sleep_for(0.01)
        return [*workflow.run_jobs(map(CallJob, "ab")), wait_for_approval(workflow)]

    workflow = start(body)
    kit.send_event(workflow.job_id, APPROVED, "c")
    assert kit.wait_for_result(workflow, timeout=30) == ["a", "b", "c"]
    assert get_item_numbers() == [1]


@unique(until="finished")
class UniqueWaitingWorkflow(Workflow):
    def perform(self):
        return self.wait_for_event(Event("done"), timeout=None)


def test_merged_workflow_is_pruned_only_after_its_survivor_has_ended(manual_worker):
    survivor = UniqueWaitingWorkflow.perform_later()
    manual_worker.perform_due()
    merged = UniqueWaitingWorkflow.perform_later()

    def prune_discarded_jobs():
        return maintenance.prune_history(
            manual_worker.store, "discarded", manual_worker.store.now()
        )

    assert prune_discarded_jobs() == 0
    assert kit.send_event(merged.job_id, Event("done"))
    manual_worker.perform_due()
    assert kit.find(survivor.job_id).result is True
    assert prune_discarded_jobs() == 1
