"""A shutdown that comes at a chosen point in a job's steps."""

from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import ANY

from jobkit import signals
from jobkit.core.execution.state import ExecutionState
from jobkit.core.execution.steps import Step
from jobkit.core.job import Job
from jobkit.core.workflows.journal import Journal
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.stored_run import StoredRun
from jobkit.testing.workflows import OverridingJournal, WorkflowOverrides


@dataclass(frozen=True)
class Interruption:
    job_class: type[Job]
    during: str | None
    cursor: Any
    after: str | None

    def __post_init__(self) -> None:
        if (self.during is None) == (self.after is None):
            raise TypeError("Name one step, as during= or as after=.")
        if self.after and self.cursor is not ANY:
            raise TypeError("A finished step has no cursor. Use during= with cursor=.")

    def is_at(self, current: Step | None, latest: Step | None) -> bool:
        """Between steps there is no `current` one, and `latest` has just finished."""
        if current:
            return current.name == self.during and self.cursor == current.cursor
        return latest is not None and latest.name == self.after

    def __str__(self) -> str:
        position = f"during step {self.during!r}" if self.during else f"after step {self.after!r}"
        cursor = "" if self.cursor is ANY else f" at cursor {self.cursor!r}"
        return f"{self.job_class.__name__} {position}{cursor}"


class InterruptibleRun(StoredRun):
    """Stops at the first of the `planned` interruptions that it reaches, and uses it up."""

    def __init__(
        self,
        planned: list[Interruption],
        overrides: WorkflowOverrides,
        context: RuntimeContext,
        worker_id: int,
    ) -> None:
        super().__init__(context, worker_id)
        self._planned = planned
        self._create_journal = partial(OverridingJournal, overrides, context, worker_id)
        self._latest: Step | None = None

    def begin(self, state: ExecutionState) -> None:
        self._state = state
        signals.step_completed.connect(self._on_step_completed)
        super().begin(state)

    def open_journal(self, state: ExecutionState) -> Journal:
        return self._create_journal(state.payload)

    def end(self) -> None:
        signals.step_completed.disconnect(self._on_step_completed)

    def _on_step_completed(self, _: object, *, job: Job, step: Step, **__: object) -> None:
        if job is self._state.job:
            self._latest = step

    def is_stopping(self) -> bool:
        current = self._state.steps.current if self._state.steps else None
        for plan in self._planned:
            if type(self._state.job) is plan.job_class and plan.is_at(current, self._latest):
                self._planned.remove(plan)
                return True
        return False
