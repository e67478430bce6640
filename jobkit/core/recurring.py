"""`@recurring`, and the list of every schedule that is declared in code or in `recurring.yml`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary
from zoneinfo import ZoneInfo

from jobkit.config.cron import Schedule
from jobkit.config.cron.zones import find_zone
from jobkit.config.recurring_file import (
    MAX_KEY_LENGTH,
    CatchUp,
    RecurringTask,
    check_catch_up,
    load_recurring,
)
from jobkit.core.app_state import AppState
from jobkit.core.definition import job_classes
from jobkit.errors import ConfigurationError

if TYPE_CHECKING:
    from jobkit.core.job import Job

# Each task, and its zone unless that is the app's. Subclasses inherit none of them.
_tasks_by_class: WeakKeyDictionary[type[Job], list[tuple[RecurringTask, ZoneInfo | None]]] = (
    WeakKeyDictionary()
)


def recurring[J: type[Job]](
    schedule: str,
    args: Sequence[Any] = (),
    timezone: str | ZoneInfo | None = None,
    catch_up: CatchUp = "latest",
    *,
    kwargs: Mapping[str, Any] | None = None,
    description: str | None = None,
) -> Callable[[J], J]:
    """Enqueue this job at each tick of `schedule`, as a task in `recurring.yml` would.

    `timezone` defaults to `JOBKIT_TIMEZONE`. Repeat the decorator for several schedules.
    """
    if isinstance(schedule, type):
        raise TypeError('@recurring needs a schedule, as in @recurring("every 5 minutes").')
    if not isinstance(args, list | tuple):
        raise TypeError(f"args must be a list or a tuple, not {type(args).__name__}.")
    check_catch_up(catch_up)
    zone = None if timezone is None else find_zone(str(timezone))
    parsed = Schedule.parse(schedule, zone or ZoneInfo("UTC"))

    def decorate(cls: J) -> J:
        name, keywords = cls._definition.name, dict(kwargs or {})
        cls._definition.check_call(tuple(args), keywords)
        tasks = _tasks_by_class.setdefault(cls, [])
        key = (f"{name}#{len(tasks) + 1}" if tasks else name)[-MAX_KEY_LENGTH:]
        task = RecurringTask(
            key, parsed, name, tuple(args), keywords, description=description, catch_up=catch_up
        )
        tasks.append((task, zone))
        return cls

    return decorate


def load_declared_tasks(app_state: AppState) -> list[tuple[str, RecurringTask]]:
    """Return each task after its source: the path of `recurring.yml`, or "@recurring"."""
    settings = app_state.settings
    path = settings.config_dir / "recurring.yml"
    file_tasks = load_recurring(path, settings.env, settings.timezone) if path.exists() else ()
    app_state.registry.import_jobs()
    decorator_tasks = [
        replace(task, schedule=Schedule.parse(task.schedule.text, zone or settings.timezone))
        for cls, tasks in list(_tasks_by_class.items())
        if _is_current_class(cls)
        for task, zone in tasks
    ]
    if shared_keys := {task.key for task in file_tasks} & {task.key for task in decorator_tasks}:
        raise ConfigurationError(
            f"{path}: {min(shared_keys)} is also the key of a @recurring class. Rename the task."
        )
    return [(str(path), task) for task in file_tasks] + [
        ("@recurring", task) for task in decorator_tasks
    ]


def _is_current_class(cls: type[Job]) -> bool:
    """False once the class's module has been reloaded or unloaded."""
    return job_classes.get(cls._definition.name) is cls and cls.__module__ in sys.modules
