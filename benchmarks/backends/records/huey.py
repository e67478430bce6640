"""Huey at its fastest: one thread, no results, no logging, and on SQLite a file of its own."""

from collections.abc import Sequence
from typing import Any

from huey import PostgresHuey, SqliteHuey

from benchmarks.app.base import db
from benchmarks.app.shop import run_job_by_key
from benchmarks.backends import build_python_command
from benchmarks.environment import DIRECTORY, IS_SQLITE, NATIVE_ADDRESS

if IS_SQLITE:
    queue = SqliteHuey(filename=str(DIRECTORY / "huey.sqlite3"), results=False)
else:
    queue = PostgresHuey(dsn=NATIVE_ADDRESS, results=False)
task = queue.task()(run_job_by_key)

WORKER_COMMAND = build_python_command("huey.bin.huey_consumer", f"{__name__}.queue", "--quiet")


def install() -> None:
    db.create_all()


def enqueue_records(workload_name: str, records: Sequence[Any], variant: str) -> None:
    task.map([(workload_name, str(record.id)) for record in records])
