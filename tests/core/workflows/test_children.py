"""Children, cancellation, compensations, and how long a history is kept."""

import pytest

from jobkit import (
    Abort,
    JobFailed,
    before_enqueue,
    before_perform,
    debounce,
    discard_on,
    limits_concurrency,
    retry_on,
    unique,
)
from jobkit.errors import ForcedInterrupt
from jobkit.payload import Outcome
from jobkit.store import maintenance, schema
from jobkit.store.schema import CRASHES_TO_FAIL
from tests.core.workflows.support import (
    CallJob,
    ScriptedWorkflow,
    calls,
    count_rows,
    deploy,
    failing,
    find,
    get_error,
    record_call,
    run,
    start,
)
from tests.sample import kit
from tests.support.manual_worker import ManualWorker


@discard_on(ConnectionError)
class DiscardingJob(CallJob):
    pass


@limits_concurrency(to=1, on_conflict="discard")
class ExclusiveJob(CallJob):
    pass


@unique()
class UniqueJob(CallJob):
    pass


@debounce(10, key="all")
class DebouncedJob(CallJob):
    pass


class AbortedJob(CallJob):
    @before_enqueue
    def abort(self):
        raise Abort


class AsyncJob(CallJob):
    async def perform(self, key):
        return key


class TransactionalJob(CallJob):
    transactional = True


@retry_on(JobFailed, wait=5)
class RetryingWorkflow(ScriptedWorkflow):
    pass


class GuardedWorkflow(ScriptedWorkflow):
    @before_perform(when=lambda workflow: "guard" in failing)
    def abort(self):
        raise Abort


def get_states(results):
    return [result.state if isinstance(result, JobFailed) else result for result in results]


def test_pitfall_results_are_in_order_whatever_the_completion_order(manual_worker):
    def inner(workflow, key):
        return workflow.run_job(CallJob(key))

    def body(workflow):
        late = CallJob.set(wait=30).build("late")
        others = [ScriptedWorkflow(deploy(inner), "nested"), AsyncJob({1, 2}), CallJob(None)]
        return workflow.run_jobs([late, *others]) + workflow.run_jobs([])

    workflow = run(manual_worker, body)
    assert workflow.state == "suspended"
    manual_worker.advance_clock(31)
    assert find(workflow).result == ["late", "nested", {1, 2}, None]
    assert calls == [None, "nested", "late"]


def test_children_are_enqueued_once_if_the_parent_crashes_before_it_suspends(manual_worker):
    def body(workflow):
        return workflow.run_jobs(map(CallJob, "ab"))

    workflow = start(body)
    [payload] = manual_worker.claim()
    manual_worker.execute(payload)
    manual_worker.record_outcome(payload, Outcome("crashed"))
    manual_worker.perform_due()
    assert (find(workflow).result, calls) == (["a", "b"], ["a", "b"])


def test_pitfall_every_kind_of_child_ending_wakes_the_parent(manual_worker):
    def body(workflow):
        children = [
            CallJob("fails"),
            DiscardingJob("fails"),
            ExclusiveJob("admitted"),
            ExclusiveJob("over the limit"),
            AbortedJob("aborted"),
            CallJob.set(queue="crash", expires_in=10).build("expires"),
            *(CallJob.set(queue=name).build(name) for name in ("cancel", "discard", "crash")),
        ]
        return get_states(workflow.run_jobs(children, return_exceptions=True))

    failing.add("fails")
    for queue in ("cancel", "discard", "crash"):
        kit.pause(queue)
    workflow = run(manual_worker, body)
    kit.cancel(kit.query(queue="cancel")[0].job_id)
    kit.discard(kit.query(queue="discard")[0].job_id)
    manual_worker.advance_clock(31)
    kit.resume("crash")
    for _ in range(CRASHES_TO_FAIL):
        assert find(workflow).state == "suspended"
        [payload] = manual_worker.claim() or manual_worker.claim(state="isolated")
        manual_worker.record_outcome(payload, Outcome("crashed"))
    manual_worker.perform_due()
    assert find(workflow).result == [
        *("failed", "discarded", "admitted", "discarded", "discarded", "discarded"),
        *("cancelled", "discarded", "failed"),
    ]


def test_transactional_child_returns_its_result_after_a_crash(database_environment):
    worker = ManualWorker(database_environment)

    def body(workflow):
        return workflow.run_job(TransactionalJob("once"))

    workflow = start(body)
    worker.perform(*worker.claim())
    [child] = worker.claim()
    worker.execute(child)
    worker.record_outcome(child, Outcome("crashed"))
    worker.perform_due()
    assert (find(workflow).result, calls) == ("once", ["once"])


def test_merged_child_yields_the_result_of_the_survivor(manual_worker):
    def body(workflow):
        return workflow.run_jobs([UniqueJob("a"), UniqueJob("b"), UniqueJob("b"), DebouncedJob(1)])

    kit.pause("other")
    UniqueJob.set(queue="other").perform_later("a")
    workflow = run(manual_worker, body)
    DebouncedJob.perform_later(2)
    DebouncedJob.perform_later(3)
    manual_worker.advance_clock(11)
    assert find(workflow).state == "suspended"
    kit.resume("other")
    manual_worker.perform_due()
    assert (find(workflow).result, calls) == (["a", "b", "b", 3], ["b", 3, "a"])


@pytest.mark.parametrize("is_automatic", [False, True])
def test_retry_resumes_at_the_failed_child(manual_worker, is_automatic):
    def inner(workflow):
        return [workflow.run_step(record_call, key) for key in "cd"]

    def body(workflow):
        return workflow.run_jobs([CallJob("a"), CallJob("b"), ScriptedWorkflow(deploy(inner))])

    failing.update("bd")
    workflow_class = RetryingWorkflow if is_automatic else ScriptedWorkflow
    workflow = run(manual_worker, body, workflow_class=workflow_class)
    assert get_error(workflow).endswith("in the state failed, with the error ConnectionError.")
    failing.clear()
    assert kit.retry(workflow.job_id) is not is_automatic
    manual_worker.advance_clock(10)
    assert find(workflow).result == ["a", "b", ["c", "d"]]
    assert "".join(calls) == "abcdbd"


def test_caught_child_failure_is_replayed_after_an_operator_retries_the_child(manual_worker):
    def body(workflow):
        try:
            path = workflow.run_job(CallJob("child"))
        except JobFailed as error:
            path = error.error_class
        workflow.sleep_for(60)
        return path

    failing.add("child")
    workflow = run(manual_worker, body)
    failing.clear()
    assert kit.retry(kit.query(state="failed")[0].job_id)
    manual_worker.perform_due()
    manual_worker.advance_clock(61)
    assert (find(workflow).result, calls) == ("ConnectionError", ["child", "child"])


def test_pitfall_cancel_reaches_every_descendant(manual_worker):
    def body(workflow, depth):
        workflow.add_compensation(CallJob(f"undo {depth}"))
        child = ScriptedWorkflow("body", depth + 1) if depth < 2 else CallJob.set(wait=60).build(0)
        workflow.run_job(child)

    workflow = run(manual_worker, body, 0)
    assert kit.cancel(workflow.job_id) == "cancelled"
    manual_worker.perform_due()
    manual_worker.advance_clock(61)
    assert kit.counts()["cancelled"] == 4
    assert calls == ["undo 2", "undo 1", "undo 0"]


def test_pitfall_children_started_during_a_cancel_are_cancelled(manual_worker):
    def body(workflow):
        workflow.run_job(CallJob.set(wait=60).build("child"))

    workflow = start(body)
    [payload] = manual_worker.claim()
    assert kit.cancel(workflow.job_id) == "requested"
    manual_worker.perform(payload)
    manual_worker.perform_due()
    manual_worker.advance_clock(61)
    assert (kit.counts()["cancelled"], calls) == (2, [])


def book_trip(workflow):
    for key in "abc":
        workflow.add_compensation(CallJob(f"undo {key}"))
    workflow.sleep_for(60)
    workflow.run_step(record_call, "last step")


@pytest.mark.parametrize("ending", ["failed", "discarded", "cancelled"])
def test_compensations_run_once_newest_first_and_one_at_a_time(manual_worker, ending):
    workflow = run(manual_worker, book_trip)
    failing.update(["last step", "undo b"])
    if ending == "failed":
        manual_worker.app_state.clock_offset += 61
        manual_worker.perform(*manual_worker.claim())
    else:
        {"discarded": kit.discard, "cancelled": kit.cancel}[ending](workflow.job_id)
    while claimed := manual_worker.claim(10):
        assert not kit.retry(workflow.job_id)
        [payload] = claimed
        manual_worker.perform(payload)
    assert find(workflow).state == ending
    assert calls[ending == "failed" :] == ["undo c", "undo b", "undo a"]


@pytest.mark.parametrize("work", ["child", "step"])
def test_cancel_just_after_work_still_runs_its_compensation(manual_worker, work):
    def crash_once():
        if len(calls) == 1:
            calls.append("crash")
            raise ForcedInterrupt

    def body(workflow):
        run_work = (
            workflow.run_job
            if work == "child"
            else lambda _: workflow.run_step(record_call, "charge")
        )
        charge = run_work(CallJob("charge"))
        if work == "step":
            crash_once()
        workflow.add_compensation(CallJob(f"refund {charge}"))
        workflow.run_step(record_call, "ship")

    workflow = start(body)
    for _ in range(2 if work == "child" else 1):
        manual_worker.perform(*manual_worker.claim())
    assert kit.cancel(workflow.job_id) == "cancelled"
    manual_worker.perform_due()
    assert [call for call in calls if call != "crash"] == ["charge", "refund charge"]
    assert (find(workflow).state, kit.counts()["failed"]) == ("cancelled", 0)


@pytest.mark.parametrize("source", ["guard", "perform"])
def test_aborted_workflow_is_discarded_and_runs_its_compensations(worker, source):
    def body(workflow):
        workflow.add_compensation(CallJob("undo"))
        workflow.sleep_for(60)
        raise Abort

    workflow = run(worker, body, workflow_class=GuardedWorkflow)
    failing.add(source)
    worker.advance_clock(61)
    assert (find(workflow).state, calls) == ("discarded", ["undo"])


def test_compensation_expires_relative_to_its_start(worker):
    def body(workflow):
        workflow.add_compensation(CallJob.set(expires_in=60).build("undo"))
        workflow.sleep_for(3600)
        raise ValueError

    run(worker, body)
    worker.advance_clock(3601)
    assert calls == ["undo"]


def test_retry_waits_again_for_the_job_that_a_child_was_merged_into(manual_worker):
    def body(workflow):
        return workflow.run_job(UniqueJob("a"))

    failing.add("a")
    UniqueJob.set(priority=1).perform_later("a")
    workflow = run(manual_worker, body)
    failing.clear()
    assert kit.retry(workflow.job_id)
    manual_worker.perform_due()
    assert (find(workflow).result, calls) == ("a", ["a", "a"])


def test_cancel_spares_a_child_that_another_workflow_waits_for(manual_worker):
    def body(workflow):
        return workflow.run_job(UniqueJob.set(queue="paused").build("shared"))

    kit.pause("paused")
    first, second = run(manual_worker, body), run(manual_worker, body)
    kit.cancel(first.job_id)
    manual_worker.perform_due()
    kit.resume("paused")
    manual_worker.perform_due()
    assert (find(first).state, find(second).result) == ("cancelled", "shared")


@pytest.mark.parametrize("job_class", [UniqueJob, DebouncedJob])
def test_cancel_spares_a_job_that_has_the_key_of_a_child(manual_worker, job_class):
    configured = job_class.set(queue="paused")

    def body(workflow):
        workflow.run_job(configured.build("shared"))

    kit.pause("paused")
    if job_class is DebouncedJob:  # The newer job survives, and under @unique the older one.
        job, workflow = configured.perform_later("shared"), run(manual_worker, body)
    else:
        workflow, job = run(manual_worker, body), configured.perform_later("shared")
    kit.cancel(workflow.job_id)
    manual_worker.perform_due()
    kit.resume("paused")
    manual_worker.advance_clock(11)
    assert (find(job).state, calls) == ("finished", ["shared"])


def test_finished_workflow_runs_no_compensation(worker):
    workflow = run(worker, book_trip)
    worker.advance_clock(61)
    assert (find(workflow).state, calls) == ("finished", ["last step"])


WORKFLOW_TABLES = [
    schema.workflow_entries,
    schema.workflow_events,
    schema.workflow_wakeups,
    schema.results,
]


def prune_all(worker):
    for state in schema.ENDED:
        maintenance.prune_history(worker.store, state, worker.store.now())
    worker.perform_due()


def test_history_and_results_last_exactly_as_long_as_the_workflow(manual_worker):
    def body(workflow):
        results = workflow.run_jobs([CallJob("a"), CallJob.set(wait=30).build("b")])
        workflow.sleep_for(60)
        return results

    workflow = run(manual_worker, body)
    for seconds in (31, 61):
        prune_all(manual_worker)
        manual_worker.advance_clock(seconds)
    assert find(workflow).result == ["a", "b"]
    assert count_rows(manual_worker, schema.workflow_entries) == 2
    prune_all(manual_worker)
    assert [count_rows(manual_worker, table) for table in WORKFLOW_TABLES] == [0] * 4


@pytest.mark.parametrize("database", ["sqlite", "postgresql", "mariadb"])
def test_workflows_work_and_leave_nothing_when_no_job_is_kept(make_environment, database):
    worker = ManualWorker(make_environment(database, JOBKIT_KEEP_FINISHED_FOR=0))

    def body(workflow):
        workflow.run_step(record_call, workflow.run_job(CallJob("a")) * 2)

    run(worker, body)
    kit.cancel(run(worker, book_trip).job_id)
    worker.perform_due()
    assert calls == ["a", "aa", "undo c", "undo b", "undo a"]
    assert [count_rows(worker, table) for table in WORKFLOW_TABLES] == [0] * 4
