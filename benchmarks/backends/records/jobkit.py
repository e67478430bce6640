"""jobkit with its default settings, logging included."""

from collections.abc import Sequence
from typing import Any

from benchmarks.app.base import app, db
from benchmarks.app.shop import WORKLOADS
from benchmarks.backends import build_python_command
from benchmarks.environment import DIRECTORY
from jobkit import Job, JobKit, chunked, perform_all_later

app.config["JOBKIT_CONFIG_DIR"] = str(DIRECTORY)
JobKit(app)

WORKER_COMMAND = build_python_command("jobkit", "--app", f"{__name__}:app", "work")

_BODIES = {workload.model: workload.update_record for workload in WORKLOADS.values()}


class PlainJob(Job):
    def perform(self, record: Any) -> None:
        _BODIES[type(record)](record)
        db.session.commit()


class TransactionalJob(Job):
    transactional = True

    def perform(self, record: Any) -> None:
        _BODIES[type(record)](record)


@chunked(size=200)
class ChunkedJob(Job):
    def perform(self, record: Any) -> None:
        _BODIES[type(record)](record)


_JOB_CLASSES = {"plain": PlainJob, "transactional": TransactionalJob, "chunked": ChunkedJob}


def install() -> None:
    db.create_all()


def enqueue_records(workload_name: str, records: Sequence[Any], variant: str) -> None:
    perform_all_later(map(_JOB_CLASSES[variant], records))
