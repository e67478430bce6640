"""PgQueuer at its fastest: the job blocks the event loop, which saves the handoff to a thread."""

from collections.abc import Sequence
from typing import Any

from pgqueuer import Job

from benchmarks.app.base import db
from benchmarks.app.shop import run_job_by_key
from benchmarks.backends import build_python_command, pgqueuer

WORKER_COMMAND = build_python_command(__name__)


def install() -> None:
    db.create_all()
    pgqueuer.install()


def enqueue_records(workload_name: str, records: Sequence[Any], variant: str) -> None:
    pgqueuer.enqueue_payloads([f"{workload_name} {record.id}".encode() for record in records])


async def _run_job(job: Job) -> None:
    run_job_by_key(*job.payload.decode().split())


if __name__ == "__main__":
    pgqueuer.run_worker(_run_job, **pgqueuer.TUNING)
