"""Converts a job to a stored schedule, and a stored schedule back to a job."""

from contextlib import AbstractContextManager
from functools import lru_cache
from zoneinfo import ZoneInfo

import msgspec

from jobkit.arguments import read_call
from jobkit.config.cron import Schedule
from jobkit.config.recurring_file import CatchUp, RecurringTask
from jobkit.core.app_state import AppState
from jobkit.core.contexts import restore_contexts
from jobkit.core.enqueue.payloads import build_payload, make_times_relative
from jobkit.core.execution.executor import instantiate_job, load_arguments
from jobkit.core.job import Job
from jobkit.core.options import Options
from jobkit.core.recurring import load_declared_tasks
from jobkit.errors import (
    ConfigurationError,
    JobKitError,
    StoreError,
)
from jobkit.payload import Payload, to_json
from jobkit.store.queries.records import to_datetime
from jobkit.store.schedules import StoredSchedule


def serialize_schedule(
    app_state: AppState,
    key: str,
    job: Job,
    schedule: Schedule,
    catch_up: CatchUp,
    description: str | None,
    *,
    from_file: bool,
) -> StoredSchedule:
    """Return the schedule's row, whose first tick is the next one after the current time."""
    now = app_state.now()
    # Not `get_job_adapter`, which connects: `jobkit check` must work without a database.
    choice = None if app_state.override else job.queue_adapter
    adapter = app_state.adapter_named(choice) if choice else app_state.adapter
    adapter.check_class(type(job))
    template = build_payload(app_state, adapter, job, now)
    make_times_relative(job, template)
    return StoredSchedule(
        key,
        from_file,
        schedule.text,
        schedule.zone.key,
        catch_up,
        description,
        to_json(template),
        None,
        schedule.get_next_tick(now),
    )


def load_file_schedules(app_state: AppState) -> list[StoredSchedule]:
    """Load recurring.yml and `@recurring`, and validate each task's job class and arguments."""

    def serialize_task(source: str, task: RecurringTask) -> StoredSchedule:
        try:
            cls = app_state.registry.find_job_by_short_name(task.job_class)
            job = cls.set(queue=task.queue, priority=task.priority).build(*task.args, **task.kwargs)
            return serialize_schedule(
                app_state,
                task.key,
                job,
                task.schedule,
                task.catch_up,
                task.description,
                from_file=True,
            )
        except StoreError:
            raise
        except (JobKitError, TypeError, ValueError) as error:
            raise ConfigurationError(f"{source}: {task.key}: {error}") from error

    with app_state.create_job_context():
        return [serialize_task(source, task) for source, task in load_declared_tasks(app_state)]


@lru_cache(maxsize=4096)
def parse_stored_schedule(text: str, zone: str) -> Schedule:
    return Schedule.parse(text, ZoneInfo(zone))


def restore_schedule_contexts(
    app_state: AppState, stored: StoredSchedule
) -> AbstractContextManager[object]:
    """Enter the contexts that `kit.schedule` captured, so that the tick's job inherits them."""
    template = msgspec.json.decode(stored.payload, type=Payload)
    return restore_contexts(app_state, read_call(template.arguments).contexts)


def build_scheduled_job(
    app_state: AppState, stored: StoredSchedule, tick: float | None = None
) -> Job:
    """Build the schedule's job without enqueuing it. Requires an app context."""
    template = msgspec.json.decode(stored.payload, type=Payload)
    job = instantiate_job(app_state.registry.find_job(template.job_class), template)
    load_arguments(app_state, job, template)
    job.queue_name = template.queue
    call = read_call(template.arguments)
    job._options = Options(
        wait_until=to_datetime(tick),
        priority=template.priority,
        timeout=call.timeout,
        expires_in=call.expires_in,
        expires_at=to_datetime(template.expires_at),
    )
    return job
