"""Resumable steps: a job that is stopped, killed or retried resumes at its last checkpoint.

    def perform(self, upload):
        self.step(self.validate)

        @self.step(start=0)
        def rows(step):
            for chunk in upload.chunks(after=step.cursor):
                db.session.add_all(chunk.products)
                step.set(chunk.end)

`perform` restarts from the top each time, so code outside the steps runs again.
"""

import inspect
import time
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import msgspec

from jobkit import signals
from jobkit.arguments import dump_value
from jobkit.core.execution.state import ExecutionState
from jobkit.errors import Interrupt, InvalidStep
from jobkit.payload import to_json
from jobkit.utils.coroutines import run_awaitable

# A checkpoint with nothing to commit is stored at most this often. A kill repeats no more work.
_SAVE_INTERVAL = 0.01


class Step:
    """One step of a job. Its checkpoints are the only points where a shutdown interrupts it."""

    def __init__(self, name: str, cursor: Any, resumed: bool, save: Callable[[], None]) -> None:
        self.name = name
        #: Where to resume: `start` at first, and the last stored value after that.
        self.cursor = cursor
        #: Whether an earlier run started this step and did not finish it.
        self.resumed = resumed
        self._save = save

    def set(self, cursor: Any) -> None:
        """Move the cursor, which may be any value that an argument may be, and checkpoint."""
        self.cursor = cursor
        self._save()

    def advance(self, from_: int | None = None) -> None:
        """Move an integer cursor to one past `from_`, or past itself, and checkpoint."""
        current = self.cursor if from_ is None else from_
        if not isinstance(current, int):
            raise InvalidStep(
                f"Step {self.name!r} cannot advance from {current!r}. "
                "Give it start=0, or call step.set()."
            )
        self.set(current + 1)

    def checkpoint(self) -> None:
        """Commit the job's session together with the cursor."""
        self._save()


class _StepState(msgspec.Struct, omit_defaults=True):
    completed: list[str] = []
    current: str | None = None
    cursor: msgspec.Raw = msgspec.Raw()


class _CompletedStep:
    def __await__(self) -> Iterator[None]:
        return iter(())


def _complete_work(name: str, value: object) -> None:
    """Run what a step's function left unstarted, as `lambda: async_function()` does."""
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise InvalidStep(f"Step {name!r} must not yield: its body would never run.")
    if inspect.isawaitable(value):
        run_awaitable(value)


class Steps:
    """The steps of one run of a job."""

    def __init__(self, state: ExecutionState) -> None:
        job = self._job = state.job
        self._state, self._run, state.has_checkpoints = state, state.run, True
        self._app = self._run.app_state.app if self._run else None
        if job.transactional:
            raise InvalidStep(
                f"{type(job).__name__} is transactional or chunked, so it commits once and "
                "cannot have steps."
            )
        if self._run:
            self._run.adapter.require("steps", type(job).__name__)
        stored = state.payload.steps
        self._saved = msgspec.json.decode(stored, type=_StepState) if stored else _StepState()
        self._visited_names: list[str] = []
        self._unawaited_names: list[str] = []
        self._saved_at = 0.0
        self.current: Step | None = None
        #: A checkpoint that had nothing to commit, and is not stored yet.
        self.unsaved_state: str | None = None

    def run(self, name: str, work: Callable[..., Any], start: Any) -> Any:
        """In an async job, return an awaitable. Only that of an `async def` must be awaited."""
        takes_step = bool(inspect.signature(work, annotation_format=Format.STRING).parameters)
        is_async_job = inspect.iscoroutinefunction(self._job.perform)

        async def run_async() -> None:
            self._unawaited_names.remove(name)
            with self._enter_step(name, start) as step:
                if step:
                    await (work(step) if takes_step else work())

        if inspect.iscoroutinefunction(work):
            if not is_async_job:
                raise InvalidStep(f"Step {name!r} is async, so perform must be async and await it.")
            self._unawaited_names.append(name)
            return run_async()
        with self._enter_step(name, start) as step:
            if step:
                _complete_work(name, work(step) if takes_step else work())
        return _CompletedStep() if is_async_job else None

    def check_awaited(self) -> None:
        if self._unawaited_names:
            raise InvalidStep(
                f"Step {self._unawaited_names[0]!r} is async and was not awaited, so it never ran. "
                "Write `await self.step(...)`."
            )

    @contextmanager
    def _enter_step(self, name: str, start: Any) -> Iterator[Step | None]:
        self._check_order(name)
        saved = self._saved
        if name in saved.completed:
            signals.step_skipped.emit(self._app, job=self._job, name=name)
            yield None
            return
        # Stopping here, not at a step's end, lets a job whose last step is done finish.
        if self._saved_at and self._is_stop_requested():
            raise Interrupt
        resumed = saved.current == name
        if resumed and self._run:
            start = self._run.app_state.loader.load(msgspec.json.decode(saved.cursor))
        step = self.current = Step(name, start, resumed, self._checkpoint)
        signals.step_started.emit(self._app, job=self._job, step=step)
        started_at = time.perf_counter()
        with self._run.app_state.session.forbid_autocommit() if self._run else nullcontext():
            try:
                yield step
            finally:
                self.current = None
            self._saved = _StepState([*saved.completed, name])
            self._save(force=True)
        elapsed = time.perf_counter() - started_at
        signals.step_completed.emit(self._app, job=self._job, step=step, seconds=elapsed)

    def _check_order(self, name: str) -> None:
        if self.current:
            raise InvalidStep(
                f"Step {name!r} is inside step {self.current.name!r}. Steps cannot nest."
            )
        if name in self._visited_names:
            raise InvalidStep(f"Step {name!r} has run already. Give each step a name= of its own.")
        expected_names = [*self._saved.completed, self._saved.current][len(self._visited_names) :]
        if expected_names and expected_names[0] not in (None, name):
            raise InvalidStep(
                f"Step {name!r} replaces {expected_names[0]!r} in this interrupted job's order. "
                "Keep the order of steps until such jobs have finished."
            )
        self._visited_names.append(name)

    def _checkpoint(self) -> None:
        if self.current is None:
            raise InvalidStep("This step has ended, so it has no more checkpoints.")
        if self._run:
            cursor = dump_value(self.current.cursor, f"the cursor of step {self.current.name!r}")
            self._saved = _StepState(self._saved.completed, self.current.name, msgspec.Raw(cursor))
            is_stopping = self._is_stop_requested()
            self._save(force=is_stopping)
            if is_stopping:
                raise Interrupt

    def _save(self, *, force: bool) -> None:
        if self._run is None:
            return
        steps = to_json(self._saved)
        self._run.progressed()
        session = self._run.app_state.session
        if (
            force
            or time.monotonic() - self._saved_at > _SAVE_INTERVAL
            or session.get_write_transaction()
        ):
            # If this commit fails, its result is unknown, so the stored state must stand.
            self.unsaved_state = None
            self._run.save_steps(self._state, steps)
            self._saved_at = time.monotonic()
        else:
            # An error would roll back a SELECT's side effects, so the cursor must not pass them.
            self.unsaved_state = self.unsaved_state if session.is_open() else steps

    def _is_stop_requested(self) -> bool:
        return bool(self._run and (self._run.is_stopping() or self._state.stop_reason))
