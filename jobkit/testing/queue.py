"""`JobQueue`, the object behind the `job_queue` fixture."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from email.message import EmailMessage
from functools import partial
from typing import Any, Self
from unittest.mock import ANY, patch

from flask import Flask

from jobkit.adapters.test import TestAdapter
from jobkit.config.durations import Duration, to_seconds
from jobkit.core.app_state import AppState, build_uncommitted_error
from jobkit.core.enqueue.deferred import send_deferred_jobs
from jobkit.core.job import Job
from jobkit.errors import ConfigurationError
from jobkit.payload import Outcome, Payload
from jobkit.store import simulation
from jobkit.store.queries.filters import JobFilter
from jobkit.store.queries.job_list import JobList
from jobkit.testing.assertions import Assertions
from jobkit.testing.clock import Clock
from jobkit.testing.contexts import enter_test_context, refresh_session
from jobkit.testing.interruption import InterruptibleRun, Interruption
from jobkit.testing.seen_job import Matcher, SeenJob
from jobkit.testing.workflows import WorkflowOverrides, build_stub

_WAITING_JOBS = JobFilter(states=("scheduled", "blocked", "ready", "suspended"))


class JobQueue(Assertions):
    """Replaces an app's adapters and mail server. Jobs run only on request.

    They run as on a worker: from their stored arguments, in a new context with no request.
    Outside pytest, use it as a context manager, or through `TestCase.enterContext`.
    """

    #: Whether the error of a job that fails is raised in the test.
    raise_errors = True
    #: How many times in a row a run may lead to another before that counts as endless.
    max_chain = 100

    def __init__(self, app: Flask) -> None:
        if "jobkit" not in app.extensions:
            raise ConfigurationError("The test's app has no jobkit. Add kit.init_app(app).")
        self._app_state: AppState = app.extensions["jobkit"]
        self._adapter = TestAdapter().bind_app_state(self._app_state)
        self._clock = Clock(self._adapter)
        self._interruptions: list[Interruption] = []
        self._chain_lengths: Counter[str] = Counter()  # By job id: how many runs led up to it.
        self._overrides = WorkflowOverrides()
        self._patches, self._exit = ExitStack(), ExitStack()
        self.performed = []
        #: The mail that was delivered, in order.
        self.outbox: list[EmailMessage] = []

    @property
    def enqueued(self) -> list[SeenJob]:
        send_deferred_jobs()
        self._adapter.dispatch()
        records = JobList(self._adapter.store, _WAITING_JOBS, self._app_state.loader.load)
        return [SeenJob.from_record(self._app_state, record) for record in records]

    @property
    def now(self) -> datetime:
        """The time by the queue's clock. The app's own `datetime.now()` never moves."""
        return datetime.fromtimestamp(self._app_state.now(), UTC)

    def perform_enqueued(
        self, *, only: Matcher = None, exclude: Matcher = None, queue: str | None = None
    ) -> int:
        """Run the jobs that are due now, once each, and return how many ran.

        Delayed jobs, retries and whatever these jobs enqueue stay in the queue.
        """
        __tracebackhide__ = True
        job_ids = {
            job.job_id
            for job in self.enqueued
            if job.matches_class(only)
            and not (exclude and job.matches_class(exclude))
            and (queue is None or job.matches_criteria({"queue": queue}))
        }
        initial_count = len(self.performed)
        self._chain_lengths.clear()
        while runs := self._perform_next(job_ids):
            job_ids -= {job.job_id for job in runs}
        return len(self.performed) - initial_count

    def travel(self, to: Duration | datetime, /) -> int:
        """Move the queue's clock forward, by a duration or to a time. Returns how many jobs ran.

        Delayed jobs, retries, rate-limited jobs and schedules each run as they fall due.
        """
        __tracebackhide__ = True
        if isinstance(to, datetime):
            to = to - self.now
        if to_seconds(to) < 0:
            raise ValueError(f"The queue's clock is at {self.now}, and cannot go back.")
        target_offset = self._app_state.clock_offset + to_seconds(to)
        initial_count = len(self.performed)
        self._clock.skip_missed_ticks()
        while True:
            self._adapter.scheduler.enqueue_due_ticks()
            self._chain_lengths.clear()  # A chain with delays ends at the target time.
            self._perform_due()
            if not self._clock.advance_to_next_event(ticks=True, max_offset=target_offset):
                break
        self._app_state.clock_offset = target_offset
        return len(self.performed) - initial_count

    def drain(self) -> int:
        """Run jobs until none is left, through all waits and retries. Returns how many ran.

        It moves the queue's clock as far as that takes, and fires no schedule on the way.
        """
        __tracebackhide__ = True
        initial_count = len(self.performed)
        self._chain_lengths.clear()
        self._perform_due()
        while self._clock.advance_to_next_event(ticks=False):
            self._perform_due()
        return len(self.performed) - initial_count

    def interrupt(
        self,
        job_class: type[Job],
        *,
        during: str | None = None,
        cursor: Any = ANY,
        after: str | None = None,
    ) -> None:
        """Have a shutdown stop such a job once: at a checkpoint `during` a step, or `after` one.

        The job goes back to the queue, to resume when it next runs.
        """
        self._interruptions.append(Interruption(job_class, during, cursor, after))

    def replace_result(self, target: type[Job] | Callable[..., Any], result: object) -> None:
        """Have a job class's `perform`, or a workflow's step function, return `result` unrun.

        If `result` is an exception, it is raised.
        """
        stub = build_stub(result)
        if not (isinstance(target, type) and issubclass(target, Job)):
            self._overrides.step_functions[getattr(target, "__func__", target)] = stub
            return
        self._patches.enter_context(patch.object(target, "perform", stub))
        self._patches.enter_context(patch.object(target._definition, "has_perform_chunk", False))

    def replay_after_each_step(self) -> None:
        """Interrupt workflows after each step, and fail one whose replay takes another path."""
        self._overrides.replays_each_step = True

    def verify(self) -> None:
        """Fail if jobs were left uncommitted, or an interruption did not occur. Runs at the end."""
        __tracebackhide__ = True
        if labels := self._get_uncommitted():
            raise build_uncommitted_error(labels)
        if self._interruptions:
            raise AssertionError(
                f"Expected to interrupt {self._interruptions[0]}, but no run stopped there. "
                "A job stops only at a checkpoint, or before a further step."
            )

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Replace the app's adapters, clock and mail server. Unlike `with`, never verifies."""
        app_state = self._app_state
        with (
            closing(self._adapter),
            self._patches,
            patch.object(self._adapter, "advance", self._advance),
            patch.multiple(app_state, override=self._adapter, clock_offset=0.0, outbox=self.outbox),
            enter_test_context(app_state),
        ):
            try:
                yield
            finally:
                if self._get_uncommitted():  # Or the teardown would report them again.
                    app_state.session.discard()

    def __enter__(self) -> Self:
        self._exit.enter_context(self.installed())
        return self

    def __exit__(self, error_class: type[BaseException] | None, *_: object) -> None:
        with self._exit:
            if error_class is None:
                self.verify()

    def _get_uncommitted(self) -> list[str]:
        transaction = self._app_state.session.get_transaction()
        return transaction.get_pending_labels() if transaction else []

    def _advance(self, deadline: float) -> bool:
        max_offset = deadline - time.time()
        return bool(self._perform_next()) or self._clock.advance_to_next_event(
            ticks=False, max_offset=max_offset
        )

    def _perform_due(self) -> None:
        __tracebackhide__ = True
        while self._perform_next():
            pass

    def _perform_next(self, job_ids: Collection[str] | None = None) -> list[SeenJob]:
        __tracebackhide__ = True
        send_deferred_jobs()
        create_run = partial(InterruptibleRun, self._interruptions, self._overrides)
        last_row = simulation.find_last_row(self._adapter.store)
        if not (runs := self._adapter.perform_next(job_ids, create_run)):
            return []
        jobs = [SeenJob.from_run(self._app_state, *run) for run in runs]
        self.performed += jobs
        refresh_session(self._app_state)
        new_job_ids = simulation.find_job_ids_after(self._adapter.store, last_row)
        lengths = [
            self._check_run(job, payload, outcome)
            for job, (payload, outcome) in zip(jobs, runs, strict=True)
        ]
        for job_id in (*(job.job_id for job in jobs), *new_job_ids):
            self._chain_lengths[job_id] = max(lengths)
        return jobs

    def _check_run(self, job: SeenJob, payload: Payload, outcome: Outcome) -> int:
        """Raise if the run failed or its chain is endless. Return the length of that chain."""
        __tracebackhide__ = True
        if outcome.kind == "failed" and outcome.exception and self.raise_errors:
            outcome.exception.add_note(
                f"Raised by run {payload.executions + 1} of {payload.job_class}."
            )
            raise outcome.exception
        length = self._chain_lengths[payload.job_id] + (outcome.kind != "interrupted")
        if length > self.max_chain:
            raise AssertionError(
                f"The queue never empties: {self.max_chain} runs in a row each led to another. "
                f"The last was {job}. Use travel() for a set time, or raise max_chain."
            ) from outcome.exception
        return length
