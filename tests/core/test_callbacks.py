"""Callbacks run in Rails' order, and only `Abort` halts them."""

import pytest

from jobkit import (
    Abort,
    Job,
    after_discard,
    after_enqueue,
    after_perform,
    around_enqueue,
    around_perform,
    before_enqueue,
    before_perform,
    discard_on,
    perform_all_later,
    rescue_from,
    retry_on,
)
from tests.sample import Account, db, kit
from tests.support.manual_worker import ManualWorker

calls = []


@pytest.fixture(autouse=True)
def environment(make_environment):
    calls.clear()
    return make_environment(TESTING=True)


def make_callback(name, error=None):
    def callback(job, *_):
        calls.append(name)
        if error:
            raise error

    return callback


def record_around(job):
    calls.append("in")
    yield
    calls.append("out")


class RecordingJob(Job):
    def perform(self, error=None):
        calls.append("work")
        if error:
            raise {"key": KeyError, "value": ValueError, "stop": StopIteration}[error]
        return 42


STAGES = {
    "enqueue": (before_enqueue, around_enqueue, after_enqueue),
    "perform": (before_perform, around_perform, after_perform),
}


def define_chained_job(stage, *, halt=False):
    before, around, after = STAGES[stage]

    class ChainedJob(RecordingJob):
        b1 = before(make_callback("B1"))
        a1 = after(make_callback("A1"))

        @around
        def r(self):
            yield from record_around(self)

        b2 = before(make_callback("B2", Abort if halt else None))
        a2 = after(make_callback("A2"))
        a3 = after(make_callback("A3"))

    return ChainedJob


def test_perform_callbacks_run_in_rails_order():
    assert define_chained_job("perform").perform_now() == 42
    assert calls == ["B1", "in", "B2", "work", "A3", "A2", "out", "A1"]


@pytest.mark.parametrize("send", [Job.enqueue, lambda job: perform_all_later([job])])
def test_enqueue_callbacks_run_in_rails_order(send):
    send(job := define_chained_job("enqueue")())
    assert calls == ["B1", "in", "B2", "A3", "A2", "out", "A1"]
    assert job.successfully_enqueued


def test_abort_halts_enqueue_and_completes_entered_around_callback():
    job = define_chained_job("enqueue", halt=True).perform_later()
    assert calls == ["B1", "in", "B2", "out"]
    assert not job.successfully_enqueued
    assert kit.query() == []


def test_abort_halts_a_run_and_the_job_finishes(environment):
    job = define_chained_job("perform", halt=True).perform_later()
    ManualWorker(environment).perform_due()
    assert calls == ["B1", "in", "B2", "out"]
    assert kit.find(job.job_id).state == "finished"


def test_abort_in_perform_skips_error_rules_and_after_callbacks(environment):
    @retry_on(Exception)
    class HaltingJob(Job):
        around = around_perform(lambda job: (yield from record_around(job)))
        after = after_perform(make_callback("after"))

        def perform(self):
            raise Abort

    job = HaltingJob.perform_later()
    ManualWorker(environment).perform_due()
    record = kit.find(job.job_id)
    assert (calls, record.state, record.errors) == (["in", "out"], "finished", [])
    assert HaltingJob.perform_now() is None


@pytest.mark.parametrize("is_transactional", [False, True])
def test_abort_in_perform_commits_no_partial_writes(environment, is_transactional):
    class HaltingJob(Job):
        transactional = is_transactional

        def perform(self):
            db.session.add(Account())
            raise Abort

    job = HaltingJob.perform_later()
    ManualWorker(environment).perform_due()
    assert (db.session.query(Account).count(), kit.find(job.job_id).state) == (0, "finished")


def test_error_skips_after_callbacks():
    with pytest.raises(KeyError):
        define_chained_job("perform").perform_now("key")
    assert calls == ["B1", "in", "B2", "work"]


def test_around_callback_does_not_suppress_stop_iteration():
    with pytest.raises(RuntimeError) as raised:
        define_chained_job("perform").perform_now("stop")
    assert isinstance(raised.value.__cause__, StopIteration)


def test_returning_false_halts_nothing():
    class FalseJob(RecordingJob):
        no = before_perform(lambda job: False)

    assert FalseJob.perform_now() == 42


def test_around_callback_receives_result_or_error():
    class WatchedJob(RecordingJob):
        @around_perform
        def watch(self):
            try:
                calls.append((yield))
            except KeyError:
                calls.append("caught")

    WatchedJob.perform_now()
    WatchedJob.perform_now("key")
    assert calls == ["work", 42, "work", "caught"]


def test_around_callback_without_yield_skips_perform():
    class SkippedJob(RecordingJob):
        @around_perform
        def skip(self):
            yield from ()

    assert (SkippedJob.perform_now(), calls) == (None, [])


def test_around_callback_that_yields_twice_raises():
    class TwiceJob(RecordingJob):
        @around_perform
        def twice(self):
            yield
            yield

    with pytest.raises(RuntimeError, match="twice must yield only once"):
        TwiceJob.perform_now()


def test_subclass_adds_to_overrides_moves_and_drops_callbacks():
    class ParentJob(RecordingJob):
        moved = before_perform(make_callback("parent's moved"))
        overridden = before_perform(make_callback("parent's overridden"))
        dropped = before_perform(make_callback("dropped"))

    class ChildJob(ParentJob):
        added = before_perform(make_callback("added"))
        moved = before_perform(make_callback("moved"))
        overridden = make_callback("overridden")
        dropped = None

    ChildJob.perform_now()
    assert calls == ["overridden", "added", "moved", "work"]


def test_when_takes_a_function_or_a_method_name():
    class ConditionalJob(RecordingJob):
        first = before_perform(when=lambda job: job.args)(make_callback("with arguments"))
        second = after_perform(when="is_bare")(make_callback("bare"))

        def is_bare(self):
            return not self.args

    ConditionalJob.perform_now(None)
    ConditionalJob.perform_now()
    assert calls == ["with arguments", "work", "work", "bare"]


def test_bulk_enqueue_runs_each_jobs_callbacks():
    class OddJob(RecordingJob):
        skip = before_enqueue(when=lambda job: job.args[0] % 2 == 0)(make_callback("skip", Abort))
        sent = after_enqueue(lambda job: calls.append(kit.find(job.job_id).state))

    perform_all_later(jobs := [OddJob(number) for number in range(4)])
    assert [job.successfully_enqueued for job in jobs] == [False, True, False, True]
    assert calls == ["skip", "skip", "ready", "ready"]


def test_before_enqueue_can_change_the_job(environment):
    class ChangedJob(RecordingJob):
        @before_enqueue
        def change(self):
            self.args, self.queue_name, self.priority = ("key",), "other", 4

    record = kit.find(ChangedJob.perform_later().job_id)
    assert (record.queue_name, record.priority) == ("other", 4)
    ManualWorker(environment).perform_due()
    assert kit.find(record.job_id).errors[0].error_class == "KeyError"


def test_retry_runs_the_enqueue_callbacks(environment):
    @retry_on(KeyError, wait=0, attempts=2)
    class RetriedJob(RecordingJob):
        sent = after_enqueue(make_callback("sent"))

    RetriedJob.perform_later("key")
    ManualWorker(environment).perform_due()
    assert calls == ["sent", "work", "sent", "work"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (discard_on(KeyError, then=make_callback("then")), ["work", "then", "first", "second"]),
        (retry_on(KeyError, wait=0, attempts=2), ["work", "work", "first", "second"]),
        (discard_on(ValueError), ["work", "first", "second"]),
    ],
    ids=["discarded", "exhausted", "unhandled"],
)
def test_after_discard_runs_once_for_discarded_or_failed_job(environment, rule, expected):
    @rule
    class DiscardedJob(RecordingJob):
        first = after_discard(make_callback("first"))
        second = after_discard(make_callback("second"))

    DiscardedJob.perform_later("key")
    ManualWorker(environment).perform_due()
    assert calls == expected


def test_after_discard_callbacks_receive_error_and_all_run_if_one_raises(environment):
    @discard_on(KeyError)
    class DiscardedJob(RecordingJob):
        broken = after_discard(make_callback("broken", OSError))
        second = after_discard(lambda job, error: calls.append(type(error)))

    job = DiscardedJob.perform_later("key")
    ManualWorker(environment).perform_due()
    assert calls == ["work", "broken", KeyError]
    assert kit.find(job.job_id).errors[-1].error_class == "OSError"


def test_rescued_job_is_not_discarded(environment):
    class RescuedJob(RecordingJob):
        rescue = rescue_from(KeyError)(make_callback("rescued"))
        discarded = after_discard(make_callback("discarded"))

    RescuedJob.perform_later("key")
    ManualWorker(environment).perform_due()
    assert calls == ["work", "rescued"]


def test_callback_of_wrong_function_type_is_rejected():
    with pytest.raises(TypeError, match="yields once"):
        around_perform(make_callback("plain"))
    with pytest.raises(TypeError, match="must not yield"):
        before_perform(record_around)
