"""Add, remove, list and run recurring jobs."""

from collections.abc import Callable
from functools import partial

import msgspec
from sqlalchemy import Connection

from jobkit.adapters.stored import get_store, get_store_adapter
from jobkit.config.cron import Schedule
from jobkit.config.recurring_file import MAX_KEY_LENGTH, CatchUp, check_catch_up
from jobkit.core.app_state import AppState
from jobkit.core.enqueue.transaction import write_with_transaction
from jobkit.core.job import Job
from jobkit.errors import ConfigurationError
from jobkit.payload import Payload
from jobkit.runtime.schedule_templates import (
    build_scheduled_job,
    restore_schedule_contexts,
    serialize_schedule,
)
from jobkit.runtime.scheduler import LATE_TICK_THRESHOLD
from jobkit.store import schedules
from jobkit.store.schedules import StoredSchedule, replace_last_tick


def save_schedule(
    app_state: AppState,
    key: str,
    job: Job,
    expression: str,
    catch_up: CatchUp,
    description: str | None,
) -> None:
    store = get_store(app_state)
    check_catch_up(catch_up)
    _check_key(app_state, key)
    parsed = Schedule.parse(expression, app_state.settings.timezone)
    stored = serialize_schedule(app_state, key, job, parsed, catch_up, description, from_file=False)
    _write(app_state, partial(schedules.save_schedule, store, stored), f"The schedule {key!r}")


def delete_schedule(app_state: AppState, key: str) -> None:
    _check_key(app_state, key)
    write = partial(schedules.delete_schedules, get_store(app_state), [key])
    _write(app_state, write, f"The removal of {key!r}")


def list_schedules(app_state: AppState) -> list[StoredSchedule]:
    return schedules.find_schedules(get_store(app_state))


def find_schedule(app_state: AppState, key: str) -> StoredSchedule | None:
    matches = [] if "\0" in key else schedules.find_schedules(get_store(app_state), names=[key])
    return matches[0] if matches else None


def run_schedule(
    app_state: AppState, schedule: StoredSchedule, last_tick: float | None
) -> Job | None:
    """Enqueue the schedule's job now. Return None if its last run is no longer at `last_tick`."""
    store, name, now = get_store(app_state), schedule.name, app_state.now()
    with restore_schedule_contexts(app_state, schedule):
        job = build_scheduled_job(app_state, schedule)
        if last_tick != schedule.last_tick or not replace_last_tick(store, name, last_tick, now):
            return None
        try:
            return job.enqueue()
        finally:
            if not job.successfully_enqueued:
                replace_last_tick(store, name, now, last_tick)


def decode_payload(schedule: StoredSchedule) -> Payload | None:
    try:
        return msgspec.json.decode(schedule.payload, type=Payload)
    except msgspec.DecodeError:
        return None


def is_overdue(schedule: StoredSchedule, now: float) -> bool:
    return schedule.next_tick < now - LATE_TICK_THRESHOLD


def _write(app_state: AppState, write: Callable[[Connection | None], None], label: str) -> None:
    transaction = app_state.session.get_write_transaction()
    write_with_transaction(transaction, get_store_adapter(app_state), write, label)


def _check_key(app_state: AppState, key: str) -> None:
    if not 0 < len(key) <= MAX_KEY_LENGTH or "\0" in key:
        raise ValueError(f"A schedule's key must have 1 to {MAX_KEY_LENGTH} characters.")
    if any(
        stored.from_file for stored in schedules.find_schedules(get_store(app_state), names=[key])
    ):
        raise ConfigurationError(
            f"The schedule {key!r} is in recurring.yml or @recurring. Change it there."
        )
