"""The app that the contract enqueues in, and that its workers load."""

import json
import os
import signal
import time
from pathlib import Path
from typing import Any, cast

from flask import Flask, current_app
from sqlalchemy import create_engine
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    mapped_column,
    scoped_session,
    sessionmaker,
)

from jobkit import JobKit

CONFIG_VARIABLE = "CONTRACT_CONFIG"


class Base(DeclarativeBase):
    pass


class Ticket(Base):
    __tablename__ = "contract_tickets"

    id: Mapped[int] = mapped_column(primary_key=True)
    seats: Mapped[int] = mapped_column(default=0)


def create_app(config: dict[str, Any] | None = None) -> Flask:
    config = config or json.loads(os.environ[CONFIG_VARIABLE])
    app = Flask(__name__, instance_path=config["INSTANCE_PATH"])
    app.config.update(config)
    session_registry = scoped_session(sessionmaker(create_engine(config["DATABASE_URI"])))
    app.extensions["session"] = session_registry
    app.extensions["kit"] = JobKit(app, session=session_registry)
    return app


def get_session() -> Session:
    return cast("Session", current_app.extensions["session"]())


def record_event(*values: object) -> None:
    """Append a line to the event file, from any process. Short appends are atomic."""
    with Path(current_app.instance_path, "events").open("ab", buffering=0) as event_file:
        event_file.write(json.dumps(values).encode() + b"\n")


def crash_once(job_id: str) -> None:
    """Kill this process, unless an earlier run of the job has."""
    record_event("crash", job_id)
    if not (marker := Path(current_app.instance_path, f"{job_id}.crashed")).exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def wait_at_barrier(name: str) -> None:
    while not Path(current_app.instance_path, f"{name}.released").exists():
        time.sleep(0.005)
