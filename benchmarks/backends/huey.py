"""Huey on SQLite or PostgreSQL. It keeps no results, and its default of one thread is fastest."""

from huey import PostgresHuey, SqliteHuey

from benchmarks import timeline
from benchmarks.backends import build_python_command
from benchmarks.environment import IS_SQLITE, NATIVE_ADDRESS

if IS_SQLITE:
    queue = SqliteHuey(filename=NATIVE_ADDRESS, results=False)
else:
    queue = PostgresHuey(dsn=NATIVE_ADDRESS, results=False)
task = queue.task()(timeline.record_start)

WORKER_COMMAND = TUNED_WORKER_COMMAND = build_python_command(
    "huey.bin.huey_consumer", f"{__name__}.queue", "--quiet"
)


def install() -> None:
    """Building the queue has created its tables."""


def enqueue_each(slots: range) -> None:
    for slot in slots:
        task(slot)


def enqueue_bulk(slots: range) -> None:
    task.map(slots)


def count_unfinished() -> int:
    return int(queue.pending_count())  # A job is deleted when it is picked up.
