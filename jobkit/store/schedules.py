"""Recurring jobs. `next_tick` advances by compare-and-set, so each tick enqueues one job."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, case, delete, select, update

from jobkit.payload import ErrorReport, Payload
from jobkit.store import archive, inserts, outcomes
from jobkit.store.connections import Store
from jobkit.store.schema import READY_STATES, jobs, schedules


class StoredSchedule(NamedTuple):
    name: str
    from_file: bool
    schedule: str
    zone: str
    catch_up: str
    description: str | None
    payload: str  # The template of the job that each tick enqueues.
    last_tick: float | None
    next_tick: float


class Advance(NamedTuple):
    """Moves `stored` to `next_tick`. `tick` is None if the due tick is skipped."""

    stored: StoredSchedule
    next_tick: float
    tick: float | None
    payloads: Sequence[Payload] = ()
    error: ErrorReport | None = None  # If set, the one payload is stored as a failed job.


def find_schedules(
    store: Store,
    *,
    due_by: float | None = None,
    names: Collection[str] | None = None,
) -> list[StoredSchedule]:
    query = select(schedules).order_by(schedules.c.next_tick, schedules.c.name)
    if due_by is not None:
        query = query.where(schedules.c.next_tick <= due_by)
    if names is not None:
        query = query.where(schedules.c.name.in_(names))
    with store.connect() as connection:
        return [StoredSchedule(*row) for row in connection.execute(query)]


def find_due_names(store: Store, now: float) -> Sequence[str]:
    """Return the names of the due schedules, oldest tick first."""
    query = select(schedules.c.name).where(schedules.c.next_tick <= now)
    with store.connect() as connection:
        return connection.scalars(query.order_by(schedules.c.next_tick, schedules.c.name)).all()


def find_file_names(store: Store) -> set[str]:
    with store.connect() as connection:
        return set(connection.scalars(select(schedules.c.name).where(schedules.c.from_file)))


def is_job_ready(store: Store, job_id: str) -> bool:
    with store.connect() as connection:
        return (
            connection.scalar(select(jobs.c.state).where(jobs.c.job_id == job_id)) in READY_STATES
        )


def save_schedule(
    store: Store, schedule: StoredSchedule, app_connection: Connection | None = None
) -> None:
    """Insert or update a schedule. Its ticks are preserved unless its times or zone changed."""
    same_times = (schedules.c.schedule == schedule.schedule) & (schedules.c.zone == schedule.zone)
    next_tick = case((same_times, schedules.c.next_tick), else_=schedule.next_tick)
    fields = schedule._asdict()
    details = [item for item in fields.items() if item[0] not in ("name", "last_tick", "next_tick")]
    # `next_tick` comes first, because MySQL evaluates each assignment after the previous ones.
    change = update(schedules).ordered_values(("next_tick", next_tick), *details)
    # Each statement is atomic. In one transaction, they would deadlock on MySQL when run together.
    with store.connect(app_connection) as connection:
        connection.execute(store.dialect.insert_if_absent(schedules), fields)
        connection.execute(change.where(schedules.c.name == schedule.name))


def delete_schedules(
    store: Store, names: Collection[str], app_connection: Connection | None = None
) -> None:
    with store.connect(app_connection) as connection:
        connection.execute(delete(schedules).where(schedules.c.name.in_(names)))


def advance_schedules(store: Store, advances: Sequence[Advance]) -> set[str]:
    """Apply `advances` in one transaction. Return the names that no other process advanced."""
    names = [advance.stored.name for advance in advances]
    lock = select(schedules.c.name, schedules.c.next_tick).where(schedules.c.name.in_(names))
    with store.transaction() as connection:
        due_ticks = dict(connection.execute(lock.with_for_update(skip_locked=True)).all())
        advances = [a for a in advances if due_ticks.get(a.stored.name) == a.stored.next_tick]
        names_by_ticks = defaultdict(list)
        for stored, next_tick, tick, *_ in advances:
            names_by_ticks[tick or stored.last_tick, next_tick].append(stored.name)
        for (last_tick, next_tick), names in names_by_ticks.items():
            change = update(schedules).values(last_tick=last_tick, next_tick=next_tick)
            connection.execute(change.where(schedules.c.name.in_(names)))
        inserts.insert_jobs(store, connection, [job for a in advances for job in a.payloads])
        for advance in advances:
            if advance.error:
                _fail_job(store, connection, advance.payloads[0], advance.error)
    if advances:
        store.notify_workers()
    return {advance.stored.name for advance in advances}


def _fail_job(store: Store, connection: Connection, payload: Payload, error: ErrorReport) -> None:
    by_job_id = jobs.c.job_id == payload.job_id
    changes = {"state": "failed", **outcomes.add_error(None, error)}
    connection.execute(update(jobs).where(by_job_id).values(changes))
    row = connection.scalars(select(jobs.c.id).where(by_job_id)).one()
    archive.archive_jobs(store, connection, [archive.TerminalJob(row, "failed", None, None)])


def replace_last_tick(store: Store, name: str, expected: float | None, new: float | None) -> bool:
    """Compare and set a schedule's `last_tick`. Of two concurrent callers, one gets False."""
    unchanged = (schedules.c.name == name, schedules.c.last_tick == expected)
    with store.connect() as connection:
        statement = update(schedules).where(*unchanged).values(last_tick=new)
        return connection.execute(statement).rowcount == 1
