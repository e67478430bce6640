"""A Flask-SQLAlchemy app whose jobs use the broker adapter that the backend's name ends in."""

import os
import time

from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from benchmarks import timeline
from benchmarks.backends import build_python_command
from benchmarks.environment import BACKEND, DIRECTORY, URL
from jobkit import Job, JobKit, perform_all_later

app = Flask(__name__, instance_path=str(DIRECTORY))
app.config.update(
    SQLALCHEMY_DATABASE_URI="sqlite:///app.sqlite3",
    JOBKIT_CONFIG_DIR=str(DIRECTORY),
    JOBKIT_QUEUE_ADAPTER=BACKEND.removeprefix("jobkit_"),
    JOBKIT_BROKER_URL=URL,
)
SQLAlchemy(app)
JobKit(app)

BLOCKING_PID_FILE = DIRECTORY / "blocking.pid"
WORKER_COMMAND = TUNED_WORKER_COMMAND = build_python_command(
    "jobkit", "--app", __name__, "work", "--log-level", "warning"
)


class BrokerJob(Job):
    def perform(self, slot: int) -> None:
        timeline.record_start(slot)


class BlockingJob(Job):
    """Waits to be killed, the first time that it runs."""

    def perform(self) -> None:
        is_rerun = BLOCKING_PID_FILE.exists()
        BLOCKING_PID_FILE.write_text(str(os.getpid()))
        timeline.record_start(0)
        time.sleep(0 if is_rerun else 600)


def install() -> None:
    app.app_context().push()


def enqueue_each(slots: range) -> None:
    for slot in slots:
        BrokerJob.perform_later(slot)


def enqueue_bulk(slots: range) -> None:
    perform_all_later(map(BrokerJob, slots))
