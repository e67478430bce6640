"""Error rules and interrupts see the members of an exception group."""

import asyncio

import pytest

from jobkit import Abort, Job, discard_on, rescue_from, retry_on
from jobkit.core.execution.executor import execute
from jobkit.runtime.stored_run import StoredRun
from tests.sample import record_event
from tests.support.manual_worker import ManualWorker, get_job_states

ERRORS = {cls.__name__: cls for cls in (ConnectionError, KeyError, EOFError, ValueError, Abort)}


async def raise_error(name):
    raise ERRORS[name]


@retry_on(ConnectionError)
@discard_on(KeyError)
class GroupJob(Job):
    @rescue_from(EOFError)
    def record_error(self, error):
        record_event("ran", type(error).__name__)

    async def perform(self, *names):
        async with asyncio.TaskGroup() as group:
            for name in names:
                group.create_task(raise_error(name))


@discard_on(ExceptionGroup)
class WholeGroupJob(GroupJob): ...


@pytest.mark.parametrize(
    ("job_class", "names", "state"),
    [
        (GroupJob, ["ConnectionError"], "scheduled"),
        (GroupJob, ["ValueError", "KeyError", "ConnectionError"], "scheduled"),
        (GroupJob, ["KeyError", "KeyError"], "discarded"),
        (GroupJob, ["KeyError", "ValueError"], "failed"),
        (GroupJob, ["Abort"], "finished"),
        (WholeGroupJob, ["ConnectionError"], "discarded"),
    ],
)
def test_rules_match_members(environment, job_class, names, state):
    job = job_class.perform_later(*names)
    ManualWorker(environment).perform_due()
    assert get_job_states(job) == [state]


def test_handler_gets_the_member(environment):
    GroupJob.perform_later("EOFError")
    ManualWorker(environment).perform_due()
    assert environment.get_event_keys() == ["EOFError"]


class CheckpointJob(Job):
    async def perform(self):
        async def advance(step):
            step.advance()

        async def rows(step):
            async with asyncio.TaskGroup() as group:
                group.create_task(advance(step))

        await self.step(rows, start=0)


class StoppingRun(StoredRun):
    def is_stopping(self):
        return True


def test_shutdown_at_a_checkpoint_in_a_task_group_interrupts_the_job(environment):
    CheckpointJob.perform_later()
    worker = ManualWorker(environment)
    outcome = execute(worker.claim()[0], StoppingRun(worker.adapter.runtime_context, worker.id))
    assert (outcome.kind, outcome.executed) == ("interrupted", False)
