"""The test kit's control over workflows: replaced results and forced replays."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jobkit.errors import Interrupt
from jobkit.payload import Payload
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.stored_journal import StoredJournal


@dataclass
class WorkflowOverrides:
    replays_each_step: bool = False
    step_functions: dict[object, Callable[..., Any]] = field(default_factory=dict)


class OverridingJournal(StoredJournal):
    def __init__(
        self,
        overrides: WorkflowOverrides,
        context: RuntimeContext,
        worker_id: int,
        workflow: Payload,
    ) -> None:
        super().__init__(context, worker_id, workflow)
        self._overrides = overrides
        self.is_strict = overrides.replays_each_step

    def get_step_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self._overrides.step_functions.get(getattr(function, "__func__", function), function)

    def on_step_finished(self) -> None:
        if self._overrides.replays_each_step:
            raise Interrupt


def build_stub(result: object) -> Callable[..., Any]:
    def return_or_raise(*_: object, **__: object) -> object:
        if isinstance(result, Exception):
            raise result
        return result

    return return_or_raise
