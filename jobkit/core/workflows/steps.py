"""`Workflow.run_step`: a function call whose result commits with its writes."""

import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from operator import attrgetter
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from jobkit import signals
from jobkit.arguments import dump_value
from jobkit.arguments.canonical import build_fingerprint
from jobkit.core.enqueue.transaction import write_buffer
from jobkit.core.execution.steps import Step
from jobkit.core.workflows.replay import Replay
from jobkit.core.workflows.stored_errors import dump_error, load_error
from jobkit.errors import ReplayMismatch, WorkflowError
from jobkit.orm.records import is_model
from jobkit.utils.coroutines import run_if_coroutine
from jobkit.workflow_history import Entry, HistoryChange


def run_step(
    replay: Replay, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    replay.begin_call("run_step")
    while isinstance(function, partial):
        args, kwargs = (*function.args, *args), function.keywords | kwargs
        function = function.func
    name = getattr(function, "__name__", "<callable>")
    if name.startswith("<"):
        replay.fail(
            f"run_step() identifies a step by its function's name, and {name} is not one. "
            "Pass a named function, followed by its arguments."
        )
    owner = getattr(function, "__self__", None)
    identity = (owner, *args) if owner is not None and is_model(type(owner)) else args
    entry = replay.find_entry("step", name, build_fingerprint([(name, identity, kwargs)]))
    origin = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', name)}"
    if entry.state in ("new", "failed"):
        entry.origin = origin
        function = replay.journal.get_step_function(function)
        _execute_step(replay, entry, partial(function, *args, **kwargs))
    elif entry.origin != origin and _is_defined(entry.origin or ""):
        replay.fail(
            f"The history has {entry} from {entry.origin}, but the replay reached {origin}. "
            "Give the two functions different names.",
            ReplayMismatch,
        )
    elif entry.state == "caught":
        error = load_error(replay, entry)
        replay.raise_call_error(entry, error, error)
    return replay.load(entry.data)


def get_step_id(replay: Replay) -> str:
    if (entry := replay.active_entry) is None:
        raise WorkflowError("step_id exists only inside a step. Use job_id in perform().")
    path = f"{replay.state.job.job_id}/{replay.generation}/{entry.name}/{entry.occurrence}"
    return str(uuid5(NAMESPACE_URL, f"jobkit:{path}"))


def _execute_step(replay: Replay, entry: Entry, call: partial[Any]) -> None:
    app_state, job, change = replay.app_state, replay.state.job, HistoryChange(entry)
    step, started_at = Step(entry.name, None, False, _reject_checkpoint), time.perf_counter()
    if signals.step_started.has_active_receivers():
        signals.step_started.emit(app_state.app, job=job, step=step)
    entry.started_at, replay.active_entry = app_state.now(), entry
    buffer = (replay.run.adapter, change.queue_writes)
    try:
        with write_buffer.set(buffer) if replay.journal.buffers_queue_writes else nullcontext():
            entry.data = dump_value(run_if_coroutine(call()), f"the result of {entry}")
        replay.flush_session()  # A constraint that fails here is the step's own error.
    except Exception as error:
        replay.roll_back()
        entry.data, replay.failed_entry = dump_error(replay, error, call), entry
        # As with a result, the first run gets what a replay would, so both take the same path.
        stored_error = load_error(replay, entry)
        if type(stored_error) is not type(error):
            error.add_note("A workflow cannot store this class of error. Catch it inside the step.")
        replay.raise_call_error(entry, stored_error.with_traceback(error.__traceback__), error)
    finally:
        entry.ended_at, replay.active_entry = app_state.now(), None
    entry.state = "finished"
    replay.save(change)
    if signals.step_completed.has_active_receivers():
        elapsed = time.perf_counter() - started_at
        signals.step_completed.emit(app_state.app, job=job, step=step, seconds=elapsed)
    replay.journal.on_step_finished()


def _reject_checkpoint() -> None:
    raise WorkflowError("A workflow's step has no cursor. Split it into several steps.")


def _is_defined(origin: str) -> bool:
    """False for a function that a deploy has moved, which remains the same step."""
    module, _, qualified_name = origin.partition(":")
    with suppress(KeyError, AttributeError):
        function = attrgetter(qualified_name)(sys.modules[module])
        return f"{function.__module__}:{function.__qualname__}" == origin
    return False
