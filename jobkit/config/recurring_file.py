"""`config/recurring.yml`: which jobs to enqueue on a schedule. It accepts Solid Queue's keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args
from zoneinfo import ZoneInfo

from jobkit.config import values
from jobkit.config.cron import Schedule
from jobkit.config.error_messages import format_value, prefix_error_location
from jobkit.errors import ConfigurationError
from jobkit.utils.logging import logger

type CatchUp = Literal["latest", "all", "none"]

MAX_KEY_LENGTH = 200
_RAILS_CLEANUP_COMMAND = re.compile(
    r"(?:::)?SolidQueue::\w+\.clear_finished_in_batches(\([^()]*\))?"
)


@dataclass(frozen=True, slots=True)
class RecurringTask:
    """A job to enqueue at each tick of a schedule."""

    key: str
    schedule: Schedule
    job_class: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    queue: str | None = None
    priority: int | None = None
    description: str | None = None
    catch_up: CatchUp = "latest"


def load_recurring(path: Path, env: str | None, zone: ZoneInfo) -> tuple[RecurringTask, ...]:
    """Load the tasks of `path` for `env`. `zone` is the default time zone."""
    # Imported here so that code which needs only `RecurringTask` does not load PyYAML.
    from jobkit.config.sections import load_section

    skipped_keys: set[str] = set()

    def parse(section: Mapping[str, Any]) -> tuple[RecurringTask, ...]:
        entries = {str(key): entry for key, entry in section.items() if not _is_cleanup_task(entry)}
        skipped_keys.update(set(map(str, section)) - entries.keys())
        return tuple(_parse_task(key, entry, zone) for key, entry in entries.items())

    tasks = load_section(path, env, parse=parse, is_section=_is_section, is_fragment=_is_fragment)
    for key in sorted(skipped_keys):
        logger.warning(
            "%s: %r is skipped and can be removed: jobkit deletes finished jobs itself, "
            "after JOBKIT_KEEP_FINISHED_FOR.",
            path,
            key,
        )
    return tasks


def check_catch_up(catch_up: object) -> None:
    if catch_up not in get_args(CatchUp.__value__):
        raise ValueError(f'catch_up={catch_up!r} must be "latest", "all" or "none".')


def _is_cleanup_task(entry: object) -> bool:
    """Whether `entry` is the task that Rails generates to delete finished jobs."""
    items = entry.items() if isinstance(entry, dict) else ()
    commands = (str(value) for key, value in items if values.normalize_key(key) == "command")
    return any(_RAILS_CLEANUP_COMMAND.fullmatch(command.strip()) for command in commands)


def _parse_task(key: str, entry: object, zone: ZoneInfo) -> RecurringTask:
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise ConfigurationError(
            f"the key {format_value(key)} has {len(key)} characters. Use 1 to {MAX_KEY_LENGTH}."
        )
    with prefix_error_location(key):
        options = values.parse_options(entry, _TASK_KEYS)
        for required, example in (("schedule", "every day at 4am"), ("class", "CleanUpJob")):
            if not options.get(required):
                raise ConfigurationError(
                    f"it has no {required}. Add a line like '{required}: {example}'."
                )
        args, kwargs = options.get("args", []), options.get("kwargs")
        if kwargs is None and args and isinstance(args[-1], dict):
            with prefix_error_location("args"):
                args, kwargs = args[:-1], _parse_kwargs(args[-1])
        return RecurringTask(
            key=key,
            schedule=Schedule.parse(options["schedule"], zone),
            job_class=options["class"],
            args=tuple(args),
            kwargs=kwargs or {},
            queue=options.get("queue") or None,
            priority=options.get("priority"),
            description=options.get("description"),
            catch_up=options.get("catch_up", "latest"),
        )


def _parse_kwargs(value: object) -> dict[str, Any]:
    if not isinstance(value, dict) or not all(isinstance(name, str) for name in value):
        raise ConfigurationError(
            "keyword arguments are 'name: value' pairs. To pass a mapping by position, "
            "add 'kwargs: {}'."
        )
    return dict(value)


def _reject_command(value: object) -> NoReturn:
    raise ConfigurationError(
        "no code is evaluated from config. Move it into a job, and name that with 'class:'."
    )


def _is_section(key: str, value: object) -> bool:
    """A section contains mappings. A task may too, as arguments, but also has scalar task keys."""
    if not isinstance(value, dict):
        return False
    scalar_keys = [name for name, inner in value.items() if not isinstance(inner, dict)]
    return len(scalar_keys) < len(value) and not any(
        values.normalize_key(name) in _TASK_KEYS for name in scalar_keys
    )


def _is_fragment(key: str, value: object) -> bool:
    if not isinstance(value, dict):
        return True
    names = {values.normalize_key(name) for name in value}
    return names <= _TASK_KEYS.keys() and not {"schedule", "class"} <= names


_TASK_KEYS: dict[str, values.Parser] = {
    "schedule": values.parse_string,
    "class": values.parse_string,
    "args": lambda value: value if isinstance(value, list) else [value],
    "kwargs": _parse_kwargs,
    "queue": lambda value: values.parse_string(value).removeprefix(":"),
    "priority": values.parse_integer,
    "description": lambda value: str(value).strip(),
    "catch_up": lambda value: values.parse_choice(value, ("latest", "all", "none")),
    "command": _reject_command,
}
