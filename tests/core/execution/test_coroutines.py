"""`async def perform` goes through the same path as any other job."""

import asyncio

import pytest
from flask import g

from jobkit import Job, after_perform, around_perform, before_perform, perform_all_later, retry_on
from tests.sample import Account, db, kit, record_event
from tests.support.manual_worker import ManualWorker, get_job_states

loops = []


class DepositJob(Job):
    keep_result = True

    @around_perform
    def wrap(self):
        g.amount = 5
        record_event("ran", "in")
        record_event("ran", (yield))

    @before_perform
    async def before(self):
        await asyncio.sleep(0)
        record_event("ran", "before")

    @after_perform
    async def after(self):
        record_event("ran", "after")

    async def perform(self, account):
        await asyncio.sleep(0)
        account.balance += g.amount
        db.session.commit()
        return account.balance


class LoopJob(Job):
    async def perform(self):
        loops.append(asyncio.get_running_loop())
        return "value"


class RaisingJob(Job):
    async def perform(self, name):
        await asyncio.sleep(0)
        raise {"key": KeyError, "exit": SystemExit, "cancel": asyncio.CancelledError}[name]


def test_async_job_has_app_context_session_and_callbacks(environment):
    db.session.add(account := Account())
    job = DepositJob.perform_later(account)
    db.session.commit()
    ManualWorker(environment).perform_due()
    assert environment.get_event_keys() == ["in", "before", "after", 5]
    assert (account.balance, kit.find(job.job_id).result) == (5, 5)


def test_perform_now_returns_the_value_even_under_a_running_loop():
    async def view():
        return LoopJob.perform_now()

    assert LoopJob.perform_now() == asyncio.run(view()) == "value"


def test_all_threads_share_one_persistent_event_loop(make_environment):
    environment = make_environment(JOBKIT_QUEUE_ADAPTER="async")
    loops.clear()
    perform_all_later(LoopJob() for _ in range(10))
    environment.wait_for_count("finished", 10)
    (loop,) = set(loops)
    assert loop.is_running()


def test_async_jobs_run_concurrently_in_separate_contexts(make_environment):
    barrier = asyncio.Barrier(3)

    class ConcurrentJob(Job):
        async def perform(self, name):
            g.name, session = name, db.session()
            await barrier.wait()
            record_event("ran", [g.name, db.session() is session])

    environment = make_environment(JOBKIT_QUEUE_ADAPTER="async")
    perform_all_later(map(ConcurrentJob, "abc"))
    environment.wait_for_count("finished", 3)
    assert sorted(environment.get_event_keys()) == [[name, True] for name in "abc"]


@pytest.mark.parametrize("name", ["key", "exit", "cancel"])
def test_any_error_fails_its_job_without_stopping_event_loop(environment, name):
    failing, other = RaisingJob.perform_later(name), LoopJob.perform_later()
    ManualWorker(environment).perform_due()
    assert get_job_states(failing, other) == ["failed", "finished"]
    assert "in perform" in kit.find(failing.job_id).errors[0].traceback


def test_rules_apply_and_their_handlers_can_be_async(environment):
    async def on_exhausted(job, error):
        record_event("ran", job.executions)

    @retry_on(KeyError, wait=0, attempts=3, then=on_exhausted)
    class RetriedJob(RaisingJob): ...

    RetriedJob.perform_later("key")
    ManualWorker(environment).perform_due()
    assert environment.get_event_keys() == [3]


def test_async_job_can_run_another_job_inline(make_environment):
    class NestingJob(Job):
        async def perform(self, depth):
            if depth:
                NestingJob.perform_later(depth - 1)
            record_event("ran", [depth, LoopJob.perform_now()])

    environment = make_environment(JOBKIT_QUEUE_ADAPTER="inline")
    NestingJob.perform_later(1)
    assert environment.get_event_keys() == [[0, "value"], [1, "value"]]


class WaitingJob(Job):
    async def perform(self):
        record_event("start")
        try:
            await asyncio.Event().wait()
        finally:
            record_event("cleaned up")


def test_timeout_cancels_the_task(make_environment):
    class ShortTimeoutJob(WaitingJob):
        timeout = 0.3

    environment = make_environment(JOBKIT_QUEUE_ADAPTER="async")
    record = environment.wait_for_state(ShortTimeoutJob.perform_later(), "failed")
    assert record.errors[0].message == "ShortTimeoutJob ran past its timeout of 0.3 seconds."
    assert len(environment.get_events("cleaned up")) == len(environment.get_events("start"))


def test_cancel_cancels_the_task(make_environment):
    environment = make_environment(JOBKIT_QUEUE_ADAPTER="async")
    job = WaitingJob.perform_later()
    environment.wait_for_event("start")
    assert kit.cancel(job.job_id) == "requested"
    environment.wait_for_state(job, "cancelled")
    assert len(environment.get_events("cleaned up")) == 1
