"""Enqueues a job whose class only another service defines."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from jobkit.core.app_state import AppState
from jobkit.core.definition import job_classes
from jobkit.core.enqueue.pipeline import enqueue_job
from jobkit.core.job import Job
from jobkit.errors import UnknownJobClass

_MAX_NAME_LENGTH = 255


def enqueue_by_name(
    app_state: AppState,
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> Job:
    parts = name.split(".") if isinstance(name, str) and len(name) <= _MAX_NAME_LENGTH else []
    if len(parts) < 2 or not all(part.isidentifier() for part in parts):
        raise ValueError(
            f"name must be a job class's dotted name of at most {_MAX_NAME_LENGTH} characters, "
            f"such as 'billing.jobs.ChargeJob'; got {name!r:.100}."
        )
    if not isinstance(args, list | tuple):
        raise TypeError(f"args must be a list or a tuple, not {type(args).__name__}.")
    try:
        cls = app_state.registry.find_job(name)
    except UnknownJobClass:
        cls = _create_proxy_class(name)
    job = cls.set(**options).build(*args, **(kwargs or {}))
    enqueue_job(app_state, job)
    return job


@lru_cache(maxsize=256)
def _create_proxy_class(name: str) -> type[Job]:
    """Return a class that is stored as `name`, and that no worker in this process can find."""

    def perform(self: Job, /, *args: Any, **kwargs: Any) -> None:
        raise UnknownJobClass(f"{name} is defined in another service.")

    namespace = {"__module__": __name__, "perform": perform}
    cls: type[Job] = type(name.rpartition(".")[2], (Job,), namespace)
    job_classes.pop(cls._definition.name, None)
    cls._definition.name = name
    return cls
