"""`retry_on`, `discard_on`, `rescue_from` and `retry_job`."""

import sys
from datetime import timedelta

import pytest
from sqlalchemy import event, text

from jobkit import (
    DeserializationError,
    Job,
    RecordNotFound,
    discard_on,
    rescue_from,
    retry_on,
    signals,
)
from tests.sample import Account, db, kit
from tests.support.manual_worker import ManualWorker

WEEK = 7 * 86400


class GatewayError(Exception): ...


class Declined(GatewayError): ...


script = []


class ScriptedJob(Job):
    """Raises the next error of the script, until there is none."""

    def perform(self, *_):
        if script:
            raise script.pop(0)


@pytest.fixture
def environment(make_environment):
    return make_environment(TESTING=True)


@pytest.fixture
def waits():
    delays = []
    with signals.retry_scheduled.connected_to(lambda app, wait, **_: delays.append(wait)):
        yield delays


@pytest.fixture
def run_job(environment):
    """Return a function that runs a job that raises `errors` in turn, and returns its record."""

    def run_job(job_class, *errors):
        script[:] = errors
        return run_until_ended(environment, job_class.perform_later())

    return run_job


def run_until_ended(environment, job):
    manual_worker = ManualWorker(environment)
    manual_worker.perform_due()
    while (record := kit.find(job.job_id)).state == "scheduled":
        manual_worker.advance_clock(
            record.scheduled_at.timestamp() - environment.app_state.now() + 0.01
        )
    return record


def define_job_class(*rules, parent=ScriptedJob):
    class JobWithRules(parent): ...

    for rule in rules:
        rule(JobWithRules)
    return JobWithRules


def test_unmatched_error_fails_the_job_and_keeps_its_traceback(run_job):
    record = run_job(define_job_class(retry_on(KeyError)), Declined("no funds"))
    (error,) = record.errors
    assert (record.state, record.executions) == ("failed", 1)
    assert (error.error_class, error.message) == (f"{__name__}.Declined", "no funds")
    assert "raise script.pop(0)" in error.traceback


def test_by_default_five_attempts_are_about_three_seconds_apart(run_job, waits):
    record = run_job(define_job_class(retry_on(GatewayError)), *[Declined] * 9)
    assert (record.state, record.executions, len(waits)) == ("failed", 5, 4)
    assert all(2.999 < wait < 3.451 for wait in waits)
    assert len(set(waits)) > 1


def test_retry_runs_only_when_due(environment):
    script[:] = [Declined]
    job = define_job_class(retry_on(Declined, wait=timedelta(hours=1))).perform_later()
    ManualWorker(environment).perform_due()
    ManualWorker(environment).advance_clock(3000)
    assert kit.find(job.job_id).executions == 1
    assert run_until_ended(environment, job).state == "finished"


@pytest.mark.parametrize(
    ("wait", "expected"),
    [
        (10, [10, 10, 10]),
        (timedelta(days=30), [30 * 86400] * 3),
        ("polynomially_longer", [3, 18, 83]),
        (lambda attempt: timedelta(minutes=attempt), [60, 120, 180]),
        (lambda attempt, error: attempt * error.args[0], [7, 14, 21]),
        (lambda attempt, base=2: base**attempt, [2, 4, 8]),
        (lambda attempt: 2 ** (attempt * 2000), [WEEK] * 3),
    ],
)
def test_each_kind_of_wait(run_job, waits, wait, expected):
    run_job(define_job_class(retry_on(Declined, wait=wait, jitter=0)), *[Declined(7)] * 3)
    assert waits == pytest.approx(expected)


def test_unlimited_attempts_continue_with_capped_delay(run_job, waits):
    rule = retry_on(Declined, wait="polynomially_longer", attempts=None)
    record = run_job(define_job_class(rule), *[Declined] * 30)
    assert (record.state, record.executions) == ("finished", 31)
    assert max(waits) == pytest.approx(WEEK)


def test_retry_can_move_to_another_queue_and_priority(environment, run_job):
    environment.configure(JOBKIT_QUEUE_PREFIX="shop")
    record = run_job(define_job_class(retry_on(Declined, queue="slow", priority=9)), Declined)
    assert (record.queue_name, record.priority) == ("shop_slow", 9)


@pytest.mark.parametrize(
    ("rule", "options", "state", "executions"),
    [(retry_on, {"attempts": 2}, "failed", 2), (discard_on, {}, "discarded", 1)],
)
def test_then_receives_job_and_final_error(run_job, rule, options, state, executions):
    seen, error = [], Declined()
    then = lambda job, error: seen.append((job.executions, error))  # noqa: E731
    assert (
        run_job(define_job_class(rule(Declined, then=then, **options)), error, error).state == state
    )
    assert seen == [(executions, error)]


@pytest.mark.parametrize("order", [1, -1])
def test_most_specific_rule_applies_regardless_of_order(run_job, order):
    job_class = define_job_class(*[retry_on(GatewayError), discard_on(Declined)][::order])
    assert run_job(job_class, Declined).state == "discarded"
    assert run_job(job_class, GatewayError).state == "finished"


def test_subclass_rule_takes_precedence_without_changing_parent(run_job):
    @discard_on(Declined, KeyError)
    class ParentJob(ScriptedJob): ...

    child = define_job_class(retry_on(GatewayError), parent=ParentJob)
    assert run_job(child, Declined).state == "finished"
    assert run_job(child, KeyError).state == "discarded"
    assert run_job(ParentJob, GatewayError).state == "failed"


def test_rules_match_cause_when_error_is_unmatched(run_job):
    seen, wrapper = [], RuntimeError()
    wrapper.__cause__ = Declined()
    run_job(
        define_job_class(discard_on(Declined, then=lambda job, error: seen.append(error))), wrapper
    )
    assert seen == [wrapper.__cause__]


def test_error_with_cyclic_cause_fails_the_job(run_job):
    error = Declined()
    error.__cause__ = error
    assert run_job(define_job_class(), error).state == "failed"


def test_error_with_long_cause_chain_fails_the_job(run_job):
    error = Declined()
    for _ in range(sys.getrecursionlimit() + 100):
        cause, error = error, Declined()
        error.__cause__ = cause
    assert run_job(define_job_class(), error).errors[0].error_class.endswith("Declined")


def test_sys_exit_fails_only_the_job(run_job):
    assert (
        run_job(define_job_class(retry_on(Exception)), SystemExit(1)).errors[0].error_class
        == "SystemExit"
    )


def test_each_rule_has_its_own_count_and_a_manual_retry_resets_both(environment, run_job):
    same_name_error = type("Declined", (Exception,), {"__module__": "another_gateway"})
    job_class = define_job_class(
        retry_on(Declined, attempts=3), retry_on(same_name_error, attempts=3)
    )
    record = run_job(job_class, Declined, same_name_error, Declined, same_name_error, Declined)
    assert (record.state, record.executions) == ("failed", 5)

    script[:] = [Declined, same_name_error] * 2
    assert kit.retry(record.job_id)
    assert run_until_ended(environment, record).state == "finished"


class RescuingJob(ScriptedJob):
    @rescue_from(GatewayError)
    def handle_gateway_error(self, error):
        if error.args == ("again",):
            self.retry_job(wait=30, queue="later", priority=2)
        elif error.args:
            raise OSError("in the handler")


def test_rescued_job_finishes(run_job):
    assert run_job(RescuingJob, Declined).state == "finished"


def test_handler_can_retry_the_job_under_the_same_id(run_job, waits):
    record = run_job(RescuingJob, Declined("again"))
    assert (record.executions, record.queue_name, record.priority) == (2, "later", 2)
    assert waits == pytest.approx([30])


def test_handlers_own_error_fails_the_job_and_shows_both(run_job):
    (error,) = run_job(RescuingJob, Declined("the first")).errors
    assert error.message == "in the handler"
    assert "the first" in error.traceback


def test_subclass_drops_a_handler_with_none(run_job):
    class UnrescuedJob(RescuingJob):
        handle_gateway_error = None

    assert run_job(UnrescuedJob, Declined).errors[0].error_class.endswith("Declined")


def test_perform_can_call_retry_job(run_job):
    class PollingJob(Job):
        def perform(self):
            if self.executions < 3:
                self.retry_job(wait=5)

    record = run_job(PollingJob)
    assert (record.state, record.executions, record.errors) == ("finished", 3, [])


def test_perform_now_applies_no_rule(environment):
    script[:] = [Declined]
    with pytest.raises(Declined):
        define_job_class(retry_on(Declined)).perform_now()
    assert kit.query() == []


def test_inline_retries_immediately_and_raises_the_last_error(environment):
    environment.configure(JOBKIT_QUEUE_ADAPTER="inline")
    script[:] = [Declined(1), Declined(2), Declined(3)]
    with pytest.raises(Declined, match="2"):
        define_job_class(retry_on(Declined, wait=3600, attempts=2)).perform_later()


def test_sql_parameters_are_omitted_from_stored_error(run_job):
    class QueryJob(Job):
        def perform(self):
            db.session.execute(text("SELECT * FROM absent WHERE a = :a"), {"a": "MARKER".lower()})

    (error,) = run_job(QueryJob).errors
    assert "no such table" in error.message
    assert "marker" not in error.message + error.traceback


@pytest.mark.parametrize("error_class", [RecordNotFound, DeserializationError])
def test_deleted_record_discards_and_a_dropped_connection_does_not(server_environment, error_class):
    script.clear()
    db.session.add_all(accounts := [Account(), Account()])
    kept, deleted = map(define_job_class(discard_on(error_class)).perform_later, accounts)
    db.session.delete(accounts[1])
    db.session.commit()

    @event.listens_for(db.engine, "before_cursor_execute", once=True)
    def drop_connection(connection, cursor, *_):
        is_postgres = connection.dialect.name == "postgresql"
        kill = "SELECT pg_terminate_backend(pg_backend_pid())", "KILL CONNECTION_ID()"
        with pytest.raises(connection.dialect.loaded_dbapi.Error):
            cursor.execute(kill[not is_postgres])

    record = run_until_ended(server_environment, kept)
    assert (record.state, record.executions) == ("finished", 2)
    assert kit.find(deleted.job_id).state == "discarded"


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: retry_on(), "takes exception classes"),
        (lambda: retry_on(ScriptedJob), "@retry_on takes exception"),
        (lambda: discard_on(Declined()), "@discard_on takes exception"),
        (lambda: retry_on(Declined, wait="exponential"), "polynomially_longer"),
        (lambda: retry_on(Declined, wait=1e30), "thousand years"),
        (lambda: retry_on(Declined, attempts=0), "1 or more"),
        (lambda: retry_on(Declined, jitter=15), "from 0 to 1"),
        (lambda: retry_on(Declined)(ScriptedJob.perform), "on the job's class"),
        (lambda: rescue_from(Declined)(ScriptedJob), "on the method"),
        (
            lambda: define_job_class(retry_on(Declined), discard_on(Declined)),
            "two rules for Declined",
        ),
    ],
)
def test_invalid_rule_is_rejected_at_declaration(declare, message):
    with pytest.raises((TypeError, ValueError), match=message):
        declare()
