"""`config/queue.yml`: which workers to run. It accepts Solid Queue's keys."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobkit.config import values
from jobkit.config.durations import parse_duration, parse_interval
from jobkit.config.error_messages import prefix_error_location
from jobkit.config.sizes import parse_size
from jobkit.errors import ConfigurationError


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    """A group of identical worker processes."""

    queues: tuple[str, ...] = ("*",)
    threads: int = 3
    processes: int = 1
    polling_interval: float = 0.1
    max_jobs: int | None = None
    max_memory: int | None = None
    """In bytes."""
    async_concurrency: int | None = None
    """How many async jobs run at once in each process. None means `threads`."""
    min_threads: int = 0
    idletime: float | None = None
    """How long a thread beyond `min_threads` may idle. Only the async adapter sets these two."""


@dataclass(frozen=True, slots=True)
class DispatcherConfig:
    """How often, and how many at a time, scheduled jobs are made ready."""

    polling_interval: float = 0.5
    batch_size: int = 1000


@dataclass(frozen=True, slots=True)
class QueueConfig:
    """What one supervisor runs. There is always at least one worker."""

    workers: tuple[WorkerConfig, ...] = (WorkerConfig(),)
    dispatcher: DispatcherConfig = DispatcherConfig()


def load_queue_config(path: Path, env: str | None) -> QueueConfig:
    """Load the section of `path` for `env`. A missing file gives the defaults."""
    # Imported here so that code which needs only the classes above does not load PyYAML.
    from jobkit.config.sections import load_section

    return load_section(
        path, env, parse=_parse_section, is_section=_is_section, is_fragment=_is_fragment
    )


def parse_queues(value: object) -> tuple[str, ...]:
    """Parse a list or a string such as "a, b". `*` is every queue, and `mail*` is a prefix."""
    queues = tuple(name.removeprefix(":") for name in values.parse_name_list(value))
    if not queues:
        raise ConfigurationError('no queue is named. Name one, or write "*" for all.')
    for name in queues:
        if "*" in name[:-1]:
            raise ConfigurationError(
                f"{name!r} has a * before its end. Only a prefix can be matched, as in mail*."
            )
        if isinstance(value, str) and len(name.split()) > 1:
            raise ConfigurationError(f"{name!r} has a space in it. Separate queues with commas.")
    return queues


def matches_queue(patterns: Iterable[str], queue: str) -> bool:
    return any(
        queue.startswith(pattern[:-1]) if pattern.endswith("*") else queue == pattern
        for pattern in patterns
    )


def _parse_section(section: Mapping[str, Any]) -> QueueConfig:
    options = values.parse_options(section, _SECTION_KEYS)
    return QueueConfig(
        workers=options.get("workers") or (WorkerConfig(),),
        dispatcher=options.get("dispatchers", DispatcherConfig()),
    )


def _parse_workers(value: object) -> tuple[WorkerConfig, ...]:
    return tuple(WorkerConfig(**entry) for entry in _parse_entries(value, _WORKER_KEYS))


def _parse_dispatcher(value: object) -> DispatcherConfig:
    """Merge the entries into one dispatcher, with the shortest interval and the largest batch."""
    default = DispatcherConfig()
    entries = _parse_entries(value, _DISPATCHER_KEYS) or [{}]
    return DispatcherConfig(
        min(entry.get("polling_interval", default.polling_interval) for entry in entries),
        max(entry.get("batch_size", default.batch_size) for entry in entries),
    )


def _parse_entries(value: object, parsers: Mapping[str, values.Parser]) -> list[dict[str, Any]]:
    if not isinstance(value, list):
        return [values.parse_options(value, parsers)]
    entries = []
    for number, entry in enumerate(value, start=1):
        with prefix_error_location(f"entry {number}"):
            if entry is not None:  # An empty list item does not declare a worker.
                entries.append(values.parse_options(entry, parsers))
    return entries


def _is_section(key: str, value: object) -> bool:
    # The singular counts too, so that `worker:` is reported as a misspelling.
    name = values.normalize_key(key)
    return isinstance(value, dict) and name not in _SECTION_KEYS and f"{name}s" not in _SECTION_KEYS


def _is_fragment(key: str, value: object) -> bool:
    if values.normalize_key(key) in _SECTION_KEYS:
        return False
    return not isinstance(value, dict) or all(
        values.normalize_key(name) in _WORKER_KEYS | _DISPATCHER_KEYS | _SCHEDULER_KEYS
        for name in value
    )


_WORKER_KEYS: dict[str, values.Parser] = {
    "queues": parse_queues,
    "threads": values.parse_count,
    "async_concurrency": values.parse_count,
    "processes": values.parse_count,
    "polling_interval": parse_interval,
    "max_jobs": values.parse_count,
    "max_memory": parse_size,
}
_DISPATCHER_KEYS: dict[str, values.Parser] = {
    "polling_interval": parse_interval,
    "batch_size": values.parse_count,
    # Accepted and unused: concurrency slots cannot leak here, so they need no maintenance.
    "concurrency_maintenance": values.parse_bool,
    "concurrency_maintenance_interval": parse_duration,
}
# Accepted and unused: the scheduler always runs, and always sees `kit.schedule`.
_SCHEDULER_KEYS: dict[str, values.Parser] = {
    "dynamic_tasks_enabled": values.parse_bool,
    "polling_interval": parse_duration,
}
_SECTION_KEYS: dict[str, values.Parser] = {
    "workers": _parse_workers,
    "dispatchers": _parse_dispatcher,
    "scheduler": lambda value: _parse_entries(value, _SCHEDULER_KEYS),
}
