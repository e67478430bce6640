"""The `Workflow` base class.

    class FulfilmentWorkflow(Workflow):
        def perform(self, order):
            charge_id = self.run_step(charge_card, order)
            self.add_compensation(RefundJob(charge_id))
            if self.wait_for_event(SHIPPED, timeout=timedelta(days=3)) is None:
                raise ShippingTimeout

`perform` is replayed from the top each time the workflow resumes, and a call that has completed
returns its recorded result. So every side effect belongs in a step or a child.
"""

import inspect
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, Literal, NoReturn, Protocol, overload

from jobkit.config.durations import Duration
from jobkit.core.callbacks import Callback
from jobkit.core.enqueue.payloads import replace_arguments
from jobkit.core.job import Job
from jobkit.core.options import Options
from jobkit.core.workflows import (
    final_replay,  # noqa: F401  # Workers must know its job class.
    steps,
    waits,
)
from jobkit.core.workflows.children import Children
from jobkit.core.workflows.events import Event
from jobkit.core.workflows.replay import Replay
from jobkit.errors import Interrupt, JobFailed, WorkflowError


class Returns[R](Protocol):
    """A job whose `perform` returns `R`."""

    @property
    def perform(self) -> Callable[..., R]: ...


type AsyncReturns[R] = Returns[Coroutine[Any, Any, R]]


class Workflow(Job):
    """A job that survives restarts between its steps, and holds nothing while it waits."""

    keep_result = True
    _is_workflow = True
    _active: tuple[Replay, Children] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if inspect.iscoroutinefunction(cls.perform):
            raise TypeError(
                f"{cls.__name__}.perform must not be async, since it is replayed. "
                "Its steps and children may be."
            )
        if cls.transactional or not cls.keep_result:
            raise TypeError(
                f"{cls.__name__} is a workflow, so each step commits by itself and its result is "
                "kept. Remove transactional and keep_result from it."
            )
        super().__init_subclass__(**kwargs)
        # Innermost, so that the app's perform callbacks are outside the replay's rules.
        cls._definition.perform_chain += (Callback("perform", "around", None, "_enclose_perform"),)

    @overload
    def run_step[**P, R](
        self, function: Callable[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    def run_step[**P, R](
        self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    def run_step(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call `function` once. Its result, its writes and its enqueues commit together."""
        return steps.run_step(self._get_replay(), function, args, kwargs)

    @property
    def step_id(self) -> str:
        """Inside a step, a UUID that is the same in every attempt: an idempotency key."""
        return steps.get_step_id(self._get_replay())

    @overload
    def run_job[R](self, job: AsyncReturns[R], /) -> R: ...
    @overload
    def run_job[R](self, job: Returns[R], /) -> R: ...
    def run_job(self, job: Any, /) -> Any:
        """Enqueue a child, suspend until it ends, and return its result or raise `JobFailed`."""
        return self.run_jobs([job])[0]

    @overload
    def run_jobs[R](
        self, jobs: Iterable[AsyncReturns[R]], /, return_exceptions: Literal[False] = False
    ) -> list[R]: ...
    @overload
    def run_jobs[R](
        self, jobs: Iterable[Returns[R]], /, return_exceptions: Literal[False] = False
    ) -> list[R]: ...
    @overload
    def run_jobs[R](
        self, jobs: Iterable[AsyncReturns[R]], /, return_exceptions: bool
    ) -> list[R | JobFailed]: ...
    @overload
    def run_jobs[R](
        self, jobs: Iterable[Returns[R]], /, return_exceptions: bool
    ) -> list[R | JobFailed]: ...
    def run_jobs(self, jobs: Iterable[Any], /, return_exceptions: bool = False) -> Any:
        """Enqueue children, suspend until all have ended, and return their results in order.

        The first that did not finish raises `JobFailed`. With `return_exceptions`, each such
        error is in the list instead.
        """
        return self._get_active()[1].run(jobs, return_exceptions=return_exceptions)

    def sleep_for(self, duration: Duration) -> None:
        """Suspend for `duration`."""
        if duration is None:
            raise TypeError("sleep_for() takes seconds or a timedelta; got None.")
        waits.sleep(self._get_replay(), Options(wait=duration))

    def sleep_until(self, due_at: datetime) -> None:
        """Suspend until `due_at`, a timezone-aware datetime."""
        if due_at is None:
            raise TypeError("sleep_until() takes a timezone-aware datetime; got None.")
        waits.sleep(self._get_replay(), Options(wait_until=due_at))

    @overload
    def wait_for_event[A](self, a: Event[A], /, *, timeout: Duration | None) -> A | None: ...
    @overload
    def wait_for_event[A, B](
        self, a: Event[A], b: Event[B], /, *, timeout: Duration | None
    ) -> A | B | None: ...
    @overload
    def wait_for_event[A, B, C](
        self, a: Event[A], b: Event[B], c: Event[C], /, *, timeout: Duration | None
    ) -> A | B | C | None: ...
    @overload
    def wait_for_event(self, *events: Event[Any], timeout: Duration | None) -> Any: ...
    def wait_for_event(self, *events: Event[Any], timeout: Duration | None) -> Any:
        """Return the payload of the oldest unconsumed event among `events`, or None on timeout."""
        return waits.wait_for_event(self._get_replay(), events, Options(wait=timeout))

    def add_compensation(self, job: Job) -> None:
        """Run `job` if the workflow ends failed, discarded or cancelled. The newest runs first."""
        self._get_active()[1].add_compensation(job)

    def continue_as_new(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        """Restart with these arguments, an empty history and the same `job_id`."""
        replay = self._get_replay()
        replay.begin_call("continue_as_new")
        self.args, self.kwargs = args, kwargs
        replay.restart(replace_arguments(self, replay.state.payload))

    def step(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available in a workflow, whose steps are `run_step` calls."""
        raise WorkflowError(f"{type(self).__name__} is a workflow. Use run_step(), not step().")

    def _enclose_perform(self) -> Iterator[None]:
        state = self._execution
        if state.run is None:
            self._get_active()
            return
        replay = Replay(state, state.run)
        self._active = replay, Children(replay)
        try:
            with replay.enclose_perform():
                yield
        finally:
            self._active = None

    def _replay_for_compensations(self) -> None:
        """Run `perform` up to its first incomplete call, with none of the app's callbacks."""
        with contextmanager(self._enclose_perform)():
            self._get_replay().is_final = True
            with suppress(Exception):  # An error of `perform` itself no longer matters.
                self.perform(*self.args, **self.kwargs)
            raise Interrupt

    def _get_replay(self) -> Replay:
        return self._get_active()[0]

    def _get_active(self) -> tuple[Replay, Children]:
        if self._active is None:
            raise WorkflowError(
                f"{type(self).__name__} is a workflow, so it runs only from a queue, and makes its "
                "calls only in perform(). Use perform_later(), and job_queue.drain() in a test."
            )
        return self._active
