"""The process registry: one row for each supervisor and each worker."""

import os
import secrets
import socket
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, select, update

from jobkit.payload import to_json
from jobkit.store.connections import Store
from jobkit.store.schema import jobs, processes


class ProcessDetails(msgspec.Struct, omit_defaults=True):
    queues: tuple[str, ...] = ()  # Names and wildcards.
    threads: int = 0
    schedules: tuple[str, ...] = ()  # The keys in a supervisor's recurring.yml.
    stalled: tuple[str, ...] = ()  # A supervisor's parts that make no progress, by description.


class Activity(msgspec.Struct, omit_defaults=True):
    """One job that a worker is running."""

    job_id: str
    job_class: str
    progress: str | None = None


class Process(NamedTuple):
    id: int
    supervisor_id: int | None
    hostname: str
    pid: int
    started_at: float
    heartbeat_at: float  # By the process's clock. For a worker, the time of its last progress.
    details: ProcessDetails
    activity: list[Activity]


def generate_process_id() -> int:
    return secrets.randbits(53)  # JavaScript's largest exact integer, for `--json`.


def register_process(
    store: Store, process_id: int, supervisor_id: int | None, details: ProcessDetails
) -> None:
    row = {
        "id": process_id,
        "supervisor_id": supervisor_id,
        "hostname": socket.gethostname(),
        "pid": os.getpid(),
        "started_at": time.time(),
        "heartbeat_at": time.time(),
        "details": to_json(details),
    }
    with store.connect() as connection:
        connection.execute(store.dialect.insert_if_absent(processes), row)


_UPDATE_PROCESS = update(processes).where(processes.c.id == bindparam("process"))
_ALL_PROCESSES = select(processes).order_by(processes.c.started_at)


def record_heartbeats(store: Store, heartbeats: Mapping[int, float]) -> None:
    rows = [{"process": process_id, "heartbeat_at": at} for process_id, at in heartbeats.items()]
    with store.connect() as connection:
        connection.execute(_UPDATE_PROCESS, rows)


def update_details(store: Store, process_id: int, details: ProcessDetails) -> None:
    with store.connect() as connection:
        connection.execute(_UPDATE_PROCESS, {"process": process_id, "details": to_json(details)})


def report_activity(store: Store, worker_id: int, activity: list[Activity]) -> None:
    """Write to the worker's row, because the job's transaction can lock the job's row."""
    with store.connect() as connection:
        connection.execute(_UPDATE_PROCESS, {"process": worker_id, "activity": to_json(activity)})


def find_processes(store: Store) -> list[Process]:
    with store.connect() as connection:
        rows = connection.execute(_ALL_PROCESSES).all()
    return [
        Process(
            row.id,
            row.supervisor_id,
            row.hostname,
            row.pid,
            row.started_at,
            row.heartbeat_at,
            msgspec.json.decode(row.details, type=ProcessDetails),
            msgspec.json.decode(row.activity or "[]", type=list[Activity]),
        )
        for row in rows
    ]


def delete_processes(store: Store, process_ids: Collection[int]) -> None:
    """Deregister processes. They can no longer claim, and their claims become orphaned."""
    with store.connect() as connection:
        connection.execute(delete(processes).where(processes.c.id.in_(process_ids)))


_ORPHANED_ROWS = select(jobs.c.worker_id, jobs.c.id).where(
    jobs.c.state.in_(["running", "finished"]), jobs.c.worker_id.not_in(select(processes.c.id))
)


def find_orphaned_rows(store: Store, limit: int) -> dict[int, list[int]]:
    """Return the rows claimed by deregistered workers, by worker id."""
    rows_by_worker = defaultdict(list)
    with store.connect() as connection:
        for worker_id, row in connection.execute(_ORPHANED_ROWS.limit(limit)):
            rows_by_worker[worker_id].append(row)
    return rows_by_worker
