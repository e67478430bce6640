"""`run_step`, and the rules that make a replay safe."""

import asyncio
from dataclasses import dataclass
from functools import partial
from itertools import count

import pytest
from pydantic import TypeAdapter
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from jobkit import (
    Event,
    StoreError,
    Workflow,
    WorkflowError,
    after_perform,
    around_perform,
    register_serializer,
    retry_on,
)
from jobkit.core.workflows import replay
from jobkit.errors import Interrupt
from jobkit.payload import Outcome
from jobkit.runtime.stored_journal import StoredJournal
from jobkit.store import outcomes, schema
from jobkit.store.workflows.entries import read_entries
from tests.core.workflows.support import (
    CallJob,
    ScriptedWorkflow,
    add_item,
    calls,
    count_rows,
    deploy,
    failing,
    find,
    get_error,
    get_item_numbers,
    record_call,
    run,
    start,
)
from tests.sample import db, kit
from tests.support.manual_worker import ManualWorker


@retry_on(ConnectionError, wait=0, attempts=2)
class RetryingWorkflow(ScriptedWorkflow):
    pass


class DeclinedError(Exception):
    def __init__(self, *, code, amount):
        super().__init__(f"Declined: {code}")
        self.code, self.amount = code, amount


@dataclass
class Lossy:
    text: str


register_serializer(Lossy, lambda value: value.text.lower(), Lossy)


def test_result_writes_and_enqueues_commit_together(manual_worker):
    def write_and_enqueue(number):
        CallJob.perform_later(f"job {number}")
        return add_item(number)

    def body(workflow):
        first = workflow.run_step(write_and_enqueue, 1)
        return first.number + workflow.run_step(write_and_enqueue, 2).number

    failing.add(2)
    record = run(manual_worker, body)
    assert (record.state, get_item_numbers(), calls) == ("failed", [1], [1, 2, "job 1"])

    failing.clear()
    assert kit.retry(record.job_id)
    manual_worker.perform_due()
    assert (find(record).result, get_item_numbers()) == (3, [1, 2])
    assert calls[3:] == [2, "job 2"]


def test_step_of_worker_that_lost_its_claim_commits_nothing(database_environment):
    worker = ManualWorker(database_environment)

    def lose_claim_and_write():
        if not calls:
            outcomes.record_outcomes(worker.store, worker.id, {payload.row: Outcome("crashed")})
        return add_item(len(calls))

    def body(workflow):
        return workflow.run_step(lose_claim_and_write).number

    workflow = start(body)
    [payload] = worker.claim()
    worker.perform(payload)
    assert get_item_numbers() == []
    worker.perform_due()
    assert (find(workflow).result, get_item_numbers()) == (1, [1])


def test_step_id_is_stable_across_attempts_and_unique_to_the_call(worker):
    step_ids = []

    def body(workflow):
        def charge():
            step_ids.append(workflow.step_id)
            if len(step_ids) == 2:
                raise ConnectionError

        workflow.run_step(charge)
        workflow.run_step(charge)

    assert run(worker, body, workflow_class=RetryingWorkflow).state == "finished"
    assert step_ids[0] != step_ids[1] == step_ids[2]


def test_async_step_and_partial(worker):
    async def double(number):
        await asyncio.sleep(0)
        return 2 * number

    def body(workflow):
        return [workflow.run_step(double, 2), workflow.run_step(partial(double, 3))]

    assert run(worker, body).result == [4, 6]


def test_pitfall_first_run_sees_the_same_value_as_a_replay(worker):
    def build_value():
        return Lossy("UPPER")

    def body(workflow):
        calls.append(workflow.run_step(build_value))
        workflow.sleep_for(60)

    run(worker, body)
    worker.advance_clock(61)
    assert calls == [Lossy("upper")] * 2


@pytest.mark.parametrize(
    "error",
    [
        DeclinedError(code="limit", amount=5),
        FileNotFoundError(2, "No such file", "report.csv"),
        ExceptionGroup("several", [KeyError("a")]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_pitfall_caught_error_is_replayed_with_its_class_and_attributes(worker, error):
    seen = []

    def fail():
        record_call("step")
        raise error

    def body(workflow):
        try:
            workflow.run_step(fail)
        except type(error) as caught:
            attributes = {name: v for name, v in vars(caught).items() if name != "__notes__"}
            seen.append((str(caught), repr(caught.args), attributes, getattr(caught, "errno", 0)))
        workflow.sleep_for(60)

    workflow = run(worker, body)
    worker.advance_clock(61)
    assert (find(workflow).state, calls) == ("finished", ["step"])
    assert seen[0] == seen[1]


def test_error_that_cannot_be_rebuilt_takes_the_same_path_in_each_run(worker):
    def validate():
        TypeAdapter(int).validate_python("x")

    def body(workflow):
        try:
            workflow.run_step(validate)
        except ValueError as error:
            calls.append(type(error))
        workflow.sleep_for(60)

    workflow = run(worker, body)
    worker.advance_clock(61)
    assert (find(workflow).state, calls) == ("finished", [ValueError] * 2)


def test_retry_repeats_a_step_whose_error_was_raised_again_after_a_cleanup(worker):
    def body(workflow):
        try:
            return workflow.run_step(record_call, "charge")
        except ConnectionError:
            workflow.run_step(str, "notify")
            raise

    failing.add("charge")
    workflow = run(worker, body)
    failing.clear()
    assert kit.retry(workflow.job_id)
    worker.perform_due()
    assert find(workflow).result == "charge"


def test_secret_argument_of_a_step_is_in_no_stored_error(worker):
    def log_in(user, password):
        raise PermissionError(f"{user} sent {password}")

    def body(workflow):
        workflow.run_step(log_in, "ann", "-".join(["hunter", "2000"]))

    workflow = run(worker, body)
    stored = str(workflow.errors) + str(read_entries(worker.store, workflow.job_id)[0].data)
    assert "ann sent" in stored
    assert "hunter-2000" not in stored


def test_started_workflow_does_not_expire(worker):
    def body(workflow):
        workflow.run_step(record_call, "first")
        if len(calls) == 1:
            calls.append("shutdown")
            raise Interrupt

    workflow = ScriptedWorkflow.set(expires_in=60).perform_later(deploy(body))
    worker.perform(*worker.claim())
    worker.advance_clock(61)
    assert find(workflow).state == "finished"


def test_caught_database_error_rolls_back_only_its_step(manual_worker):
    def add_duplicate(item):
        db.session.execute(text(f"INSERT INTO item (id, number) VALUES ({item.id}, 9)"))

    def body(workflow):
        item = workflow.run_step(add_item, 1)
        try:
            workflow.run_step(add_duplicate, item)
        except IntegrityError as error:
            calls.append(type(error.orig).__name__)
            workflow.run_step(add_item, 2)
        workflow.sleep_for(60)

    workflow = run(manual_worker, body)
    manual_worker.advance_clock(61)
    assert (find(workflow).state, get_item_numbers()) == ("finished", [1, 2])
    assert calls == [1, calls[1], 2, calls[1]]


def test_pitfall_deploy_adds_removes_and_reorders_steps(worker):
    def reserve():
        return record_call("reserve")

    def charge():
        return record_call("charge")

    def notify():
        return record_call("notify")

    def body(workflow):
        workflow.run_step(record_call, "removed")
        workflow.run_step(reserve)
        workflow.run_step(charge)
        workflow.sleep_for(60)

    workflow = run(worker, body)

    def body(workflow):
        results = [workflow.run_step(step) for step in (charge, notify, reserve)]
        workflow.sleep_for(60)
        return results

    deploy(body)
    worker.advance_clock(61)
    assert find(workflow).result == ["charge", "notify", "reserve"]
    assert calls == ["removed", "reserve", "charge", "notify"]


def test_other_arguments_fail_the_replay_even_if_perform_catches_the_error(worker):
    numbers = count()

    def body(workflow):
        try:
            workflow.run_step(record_call, next(numbers))
        except Exception:
            return "swallowed"
        return workflow.sleep_for(60)

    workflow = run(worker, body)
    worker.advance_clock(61)
    assert get_error(workflow).startswith(
        "ReplayMismatch: ScriptedWorkflow reached the step 'record_call'"
    )
    assert (find(workflow).state, calls) == ("failed", [0])


@pytest.mark.parametrize(
    "method", ["read_entries", "save", "has_open_children", "read_results", "find_event"]
)
def test_store_outage_is_retried_and_changes_no_path(worker, monkeypatch, method):
    def fail_once(*_, **__):
        monkeypatch.undo()
        raise StoreError("The database is restarting.")

    def body(workflow):
        try:
            return [workflow.run_job(CallJob(1)), workflow.wait_for_event(Event("a"), timeout=0)]
        except Exception:
            return "another path"

    monkeypatch.setattr(StoredJournal, method, fail_once)
    workflow = run(worker, body)
    worker.advance_clock(5)
    assert (find(workflow).result, calls) == ([1, None], [1])
    assert "restarting" in get_error(workflow)


def test_equal_sets_and_dicts_match_in_any_order(worker):
    values = iter([{"a": {1, 9}, "b": 2}, {"b": 2, "a": {9, 1}}])

    def body(workflow):
        workflow.run_step(len, next(values))
        workflow.sleep_for(60)

    workflow = run(worker, body)
    worker.advance_clock(61)
    assert find(workflow).state == "finished"


class Mail:
    @staticmethod
    def send():
        return "mail"


class Sms:
    @staticmethod
    def send():
        return "sms"


def test_function_with_the_same_name_never_gets_the_result_of_another(worker):
    functions = iter([Mail.send, Sms.send])

    def body(workflow):
        workflow.run_step(next(functions))
        workflow.sleep_for(60)

    workflow = run(worker, body)
    worker.advance_clock(61)
    assert "Give the two functions different names" in get_error(workflow)


def write_then_return(workflow):
    add_item(1)


def write_then_step(workflow):
    db.session.execute(text("INSERT INTO item (number) VALUES (1)"))
    workflow.run_step(record_call, "step")


def write_and_commit(workflow):
    add_item(1)
    db.session.commit()


def commit_in_step(workflow):
    workflow.run_step(write_and_commit, None)


def enqueue(workflow):
    CallJob.perform_later("job")


def enqueue_immediately(workflow):
    CallJob.set(immediately=True).perform_later("job")


def nest_steps(workflow):
    def outer():
        workflow.sleep_for(1)

    workflow.run_step(outer)


def step_in_finally(workflow):
    try:
        workflow.sleep_for(60)
    finally:
        workflow.run_step(record_call, "step")


def use_lambda(workflow):
    workflow.run_step(lambda: record_call("step"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (write_then_return, "wrote Item outside a step"),
        (write_then_step, "outside a step"),
        (write_and_commit, "must not call commit()"),
        (commit_in_step, "must not call commit()"),
        (enqueue, "enqueued CallJob outside a step"),
        (enqueue_immediately, "enqueued CallJob outside a step"),
        (nest_steps, "called sleep_for() inside outer"),
        pytest.param(step_in_finally, "A finally block runs at every", id="pitfall_finally"),
        (use_lambda, "Pass a named function"),
    ],
)
def test_unreplayable_code_fails_with_the_cause_and_has_no_effect(worker, body, message):
    workflow = run(worker, body)
    assert message in get_error(workflow)
    assert (workflow.state, get_item_numbers()) == ("failed", [])
    assert not {"job", "step"} & {*calls}


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_pitfall_except_clause_does_not_end_a_suspension(worker, caught):
    def body(workflow):
        try:
            workflow.sleep_for(60)
        except caught:
            return "caught"
        return "slept"

    workflow = run(worker, body)
    assert workflow.state == "suspended"
    worker.advance_clock(61)
    assert find(workflow).result == "slept"


class AuditedWorkflow(ScriptedWorkflow):
    @around_perform
    def audit(self):
        try:
            yield
        except Exception:
            calls.append("error")
            raise
        calls.append("success")

    @after_perform
    def write_audit_row(self):
        add_item(7)
        db.session.commit()


def test_callbacks_see_a_suspension_as_neither_error_nor_success(worker):
    def body(workflow):
        workflow.sleep_for(60)

    run(worker, body, workflow_class=AuditedWorkflow)
    assert calls == []
    worker.advance_clock(61)
    assert (calls, get_item_numbers()) == ([7, "success"], [7])


def test_pitfall_history_limit_names_continue_as_new(worker, monkeypatch):
    monkeypatch.setattr(replay, "MAX_ENTRIES", 5)

    def body(workflow):
        workflow.run_jobs(CallJob("child") for _ in range(10))
        while True:
            workflow.run_step(record_call, "step")

    assert "Call continue_as_new()" in get_error(run(worker, body))
    assert calls.count("step") == 4


def test_continue_as_new_empties_the_history_and_keeps_id_and_events(manual_worker):
    event = Event("done", str)

    def body(workflow, round_number):
        def get_step_id():
            return record_call(workflow.step_id)

        workflow.run_step(get_step_id)
        workflow.run_job(CallJob("child"))
        if round_number < 3:
            workflow.continue_as_new("body", round_number + 1)
        return workflow.wait_for_event(event, timeout=0)

    workflow = start(body, 1)
    kit.send_event(workflow.job_id, event, "early")
    manual_worker.perform_due()
    assert (find(workflow).result, find(workflow).executions) == ("early", 1)
    assert len({*calls} - {"child"}) == calls.count("child") == 3
    assert count_rows(manual_worker, schema.workflow_entries) == 3
    assert count_rows(manual_worker, schema.results) == 1


def test_separate_queue_database_commits_enqueues_and_rejects_writes(make_environment, tmp_path):
    environment = make_environment(JOBKIT_DATABASE_URI=f"sqlite:///{tmp_path}/queue.sqlite3")

    def enqueue_job(key):
        CallJob.perform_later(f"job {key}")
        record_call(key)

    def body(workflow):
        workflow.run_step(enqueue_job, "a")
        try:
            workflow.run_step(enqueue_job, "b")
        except ConnectionError:
            workflow.run_step(add_item, 1)

    failing.add("b")
    workflow = run(ManualWorker(environment), body)
    assert get_error(workflow).startswith("UnsupportedFeature: the step 'add_item' wrote Item")
    assert (calls, get_item_numbers()) == (["a", "b", 1, "job a"], [])


def test_invalid_definitions_and_calls_name_the_fix(environment):
    with pytest.raises(TypeError, match="must not be async"):

        class AsyncWorkflow(Workflow):
            async def perform(self): ...

    with pytest.raises(TypeError, match="Remove transactional"):

        class TransactionalWorkflow(Workflow):
            transactional = True

    with pytest.raises(WorkflowError, match=r"Use perform_later\(\)"):
        ScriptedWorkflow.perform_now("body")
