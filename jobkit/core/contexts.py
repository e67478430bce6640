"""Carries ambient state, such as a tenant or a locale, from an enqueue to the job's run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from jobkit.core import flask_contexts
from jobkit.core.app_state import AppState
from jobkit.errors import MissingDefinition

if TYPE_CHECKING:
    from jobkit.core.job import Job

# Metadata that jobkit itself writes. It differs between jobs that are otherwise equal.
_INTERNAL_METADATA_KEYS = frozenset({"trace_context"})


class _Context(NamedTuple):
    capture: Callable[[], Any]
    restore: Callable[[Any], AbstractContextManager[object]]
    affects_keys: bool


_BUILT_IN_CONTEXTS = {
    "jobkit.babel": _Context(flask_contexts.capture_babel, flask_contexts.restore_babel, False),
    "jobkit.base_url": _Context(
        flask_contexts.capture_base_url, flask_contexts.restore_base_url, False
    ),
}
_contexts = dict(_BUILT_IN_CONTEXTS)
_BUILT_IN_COUNT = len(_contexts)


def register_context[T](
    name: str,
    capture: Callable[[], T | None],
    restore: Callable[[T], AbstractContextManager[object]],
    affects_keys: bool = True,
) -> None:
    """Store `capture()` with each job, and run the job inside `with restore(value)`.

    A value of None is neither stored nor restored. With `affects_keys`, jobs whose values differ
    are never merged by `@unique` or `@debounce`, and never share a chunk. Register in a module that
    both the web process and the worker import.
    """
    if not isinstance(name, str) or not name or name.startswith("jobkit."):
        raise ValueError(f"name must be a non-empty string outside 'jobkit.'; got {name!r}.")
    if not (callable(capture) and callable(restore)):
        raise TypeError(f"The capture and restore of the context {name!r} must be functions.")
    _contexts[name] = _Context(capture, restore, affects_keys)


def capture_contexts(app_state: AppState) -> dict[str, Any] | None:
    """Return the current value of each context that has one, by name."""
    app = app_state.app
    has_own_contexts = len(_contexts) > _BUILT_IN_COUNT
    if not (has_own_contexts or app.config["TRUSTED_HOSTS"] or "babel" in app.extensions):
        return None
    values = {name: context.capture() for name, context in _contexts.items()}
    return {name: value for name, value in values.items() if value is not None} or None


@contextmanager
def restore_contexts(
    app_state: AppState, stored: Mapping[str, Any] | None
) -> Iterator[dict[str, Any]]:
    """Enter the contexts of `Call.contexts`, and yield their deserialized values."""
    values: dict[str, Any] = {}
    with ExitStack() as stack:
        for name, json_value in (stored or {}).items():
            restore = _find_context(app_state, name).restore
            # One at a time: a tenant's context may select the database of a later one's record.
            values[name] = app_state.loader.load(json_value)
            stack.enter_context(restore(values[name]))
        yield values


def get_key_scope(job: Job) -> dict[str, Any] | None:
    """Return the part of the job's metadata and contexts that counts in default keys and chunks."""
    if not job.metadata and not job._contexts:
        return None
    metadata = {k: v for k, v in job.metadata.items() if k not in _INTERNAL_METADATA_KEYS}
    contexts = get_key_contexts(job)
    return {"metadata": metadata, "contexts": contexts} if metadata or contexts else None


def get_key_contexts(job: Job) -> dict[str, Any]:
    """Return the values of the job's contexts that have `affects_keys`."""
    return {k: v for k, v in (job._contexts or {}).items() if _contexts[k].affects_keys}


def _find_context(app_state: AppState, name: str) -> _Context:
    if name not in _contexts:
        app_state.registry.import_jobs()
    if name not in _contexts:
        raise MissingDefinition(
            f"The job was enqueued with the context {name!r}, which this process lacks. "
            "Call register_context() in a module that the worker imports."
        )
    return _contexts[name]
