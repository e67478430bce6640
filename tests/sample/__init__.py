"""The app that the tests enqueue in, and that their worker processes load."""

import json
import os
import time
from pathlib import Path

from flask import Flask, current_app
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import String
from sqlalchemy.orm import Mapped, mapped_column

from jobkit import JobKit

db = SQLAlchemy()
kit = JobKit()


class Account(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(50), default="")
    balance: Mapped[int] = mapped_column(default=0)


class Item(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int]


def create_app(config=None):
    config = json.loads(os.environ["SAMPLE_CONFIG"]) if config is None else config
    app = Flask(__name__, instance_path=config["INSTANCE_PATH"])
    app.config.update(config)
    kit.init_app(app)
    db.init_app(app)
    return app


def record_event(event, key=None, **details):
    """Append an event to a file, so that it survives SIGKILL. Short appends are atomic."""
    line = {"event": event, "key": key, "at": time.time(), "pid": os.getpid(), **details}
    with (get_instance_directory() / "events").open("ab", buffering=0) as events:
        events.write(json.dumps(line).encode() + b"\n")


def get_instance_directory():
    return Path(current_app.instance_path)


def wait_at_barrier(name):
    """Block until the test calls `release_barrier(name)`."""
    while not (get_instance_directory() / f"{name}.released").exists():
        time.sleep(0.005)
