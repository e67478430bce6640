import asyncio
import os
import signal

import pytest
from sqlalchemy import select

from jobkit import InvalidStep, Job
from tests.sample import Item, db, kit, record_event
from tests.sample.jobs.checkpointed import FailingStepJob, ImportJob
from tests.support.manual_worker import ManualWorker


def get_saved_numbers():
    db.session.rollback()
    return db.session.scalars(select(Item.number).order_by(Item.number)).all()


@pytest.mark.parametrize("is_separate", [False, True], ids=["shared", "separate"])
def test_shutdown_interrupts_at_checkpoint_without_counting_an_execution(
    database_environment, is_separate
):
    if is_separate:
        database_environment.configure(JOBKIT_DATABASE_URI="sqlite:///queue.sqlite3")
        db.create_all()
    job = ImportJob.perform_later(300, chunk=10, pause=0.05)
    worker = database_environment.start_worker()
    database_environment.wait_for_event("saved", times=2)
    worker.stop()
    record = kit.find(job.job_id)
    assert (record.state, record.executions) == ("ready", 0)
    assert record.progress == (len(get_saved_numbers()), 300)
    database_environment.drain()
    assert get_saved_numbers() == list(range(300))
    assert database_environment.get_event_keys("resumed") == [record.progress.done]
    assert len(database_environment.get_events("prepared")) == 1


def test_job_that_keeps_making_progress_survives_any_number_of_kills(environment):
    job = ImportJob.perform_later(400, chunk=10, pause=0.05)
    environment.start_worker()
    for kill in range(6):
        run = (
            environment.wait_for_event("resumed", times=kill)
            if kill
            else environment.wait_for_event("started")
        )
        environment.wait_for_event("saved", run.key + 10)
        os.kill(run.pid, signal.SIGKILL)
    environment.wait_for_state(job, "finished")
    assert get_saved_numbers() == list(range(400))


def test_cancel_keeps_what_was_checkpointed(environment):
    job = ImportJob.perform_later(100_000, chunk=10, pause=0.01)
    environment.start_worker()
    environment.wait_for_event("saved")
    kit.cancel(job.job_id)
    assert environment.wait_for_state(job, "cancelled").progress.done == len(get_saved_numbers())


@pytest.mark.parametrize("save", [True, False], ids=["with writes", "with nothing to commit"])
def test_retry_resumes_from_the_last_checkpoint(database_environment, save):
    job = FailingStepJob.perform_later(save)
    ManualWorker(database_environment).perform_due()
    assert database_environment.get_event_keys("counted") == [0, 1, 2, 3, 4, 5]
    assert get_saved_numbers() == ([0, 1, 2, 3, 4, 5] if save else [])
    assert kit.find(job.job_id).executions == 2


def test_inline_resumes_too(environment):
    environment.configure(JOBKIT_QUEUE_ADAPTER="inline")
    FailingStepJob.perform_later(True)
    assert get_saved_numbers() == [0, 1, 2, 3, 4, 5]


def test_perform_now_runs_the_steps_and_commits_nothing(environment):
    ImportJob.perform_now(30, chunk=10)
    assert environment.get_event_keys("saved") == [10, 20, 30]
    assert get_saved_numbers() == []


def test_manual_retry_preserves_cursor_type(environment):
    class CursorJob(Job):
        def perform(self):
            @self.step
            def only(step):
                record_event("cursor", repr(step.cursor))
                if not step.resumed:
                    step.set((1, frozenset("a")))
                    raise ValueError

    job, manual_worker = CursorJob.perform_later(), ManualWorker(environment)
    manual_worker.perform_due()
    kit.retry(job.job_id)
    manual_worker.perform_due()
    assert environment.get_event_keys("cursor") == ["None", "(1, frozenset({'a'}))"]


def test_async_job_awaits_its_steps(environment):
    class AsyncStepsJob(Job):
        async def perform(self):
            await self.step(self.load, start=0)

        async def load(self, step):
            db.session.add(Item(number=7))
            step.advance()

    AsyncStepsJob.perform_later()
    ManualWorker(environment).perform_due()
    assert get_saved_numbers() == [7]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda job: [job.step(lambda: None, name="same") for _ in "12"], "has run already"),
        (lambda job: job.step(lambda: job.step(lambda: None, name="inner")), "cannot nest"),
        (lambda job: job.step(lambda step: step.advance()), "cannot advance from None"),
    ],
)
def test_invalid_step_usage_is_rejected(body, message):
    class InvalidStepJob(Job):
        def perform(self):
            body(self)

    with pytest.raises(InvalidStep, match=message):
        InvalidStepJob.perform_now()


def test_steps_that_changed_order_since_the_interruption_fail_the_job(environment):
    class ReorderedJob(Job):
        def perform(self):
            self.step(lambda: None, name="old" if self.executions == 1 else "new")
            self.retry_job()

    job = ReorderedJob.perform_later()
    ManualWorker(environment).perform_due()
    assert "'new' replaces 'old'" in kit.find(job.job_id).errors[0].message


async def record_step(name):
    await asyncio.sleep(0)
    record_event("ran", name)


class LambdaStepJob(Job):
    def perform(self):
        self.step(lambda: record_step("sync"))


class AsyncLambdaStepJob(Job):
    async def perform(self):
        await self.step(lambda: record_step("awaited"), name="first")
        self.step(lambda: record_step("not awaited"), name="second")


def test_coroutine_that_a_step_returns_is_run(environment):
    LambdaStepJob.perform_later()
    AsyncLambdaStepJob.perform_later()
    ManualWorker(environment).perform_due()
    assert environment.get_event_keys() == ["sync", "awaited", "not awaited"]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_step_that_would_never_run_fails_the_job():
    class ForgetfulJob(Job):
        async def perform(self):
            @self.step
            async def fetch(): ...

    class GeneratorStepJob(Job):
        def perform(self):
            self.step(lambda: (number for number in range(3)))

    with pytest.raises(InvalidStep, match="'fetch' is async and was not awaited"):
        ForgetfulJob.perform_now()
    with pytest.raises(InvalidStep, match="must not yield"):
        GeneratorStepJob.perform_now()
