"""A small app and its jobs, for the tests of the `job_queue` fixture."""

import time

import pytest
from flask import Flask, g
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import func, select
from sqlalchemy.orm import Mapped, mapped_column

from jobkit import Job, JobKit, discard_on, retry_on

db = SQLAlchemy()
kit = JobKit()
recorded_values = []


class Note(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str] = mapped_column(default="")


class RecordValueJob(Job):
    def perform(self, value=None, *, loud=False):
        recorded_values.append(value)


class EditJob(Job):
    queue_as = "edits"
    transactional = True

    def perform(self, note, text):
        note.text = text


class ParentJob(Job):
    def perform(self):
        RecordValueJob.perform_later("child")


@retry_on(TimeoutError, wait="polynomially_longer", attempts=4)
@retry_on(ConnectionError, attempts=None)
@discard_on(LookupError)
class FailingJob(Job):
    def perform(self, name):
        raise {"slow": TimeoutError, "down": ConnectionError, "gone": KeyError}.get(name, OSError)


class RepeatingJob(Job):
    def perform(self, wait):
        RepeatingJob.set(wait=wait).perform_later(wait)


class StepsJob(Job):
    def perform(self):
        @self.step(start=0)
        def rows(step):
            for number in range(step.cursor, 4):
                db.session.add(Note(text=str(number)))
                step.advance()

        self.step(lambda: recorded_values.append("report"), name="report")


def create_app(config_directory):
    app = Flask(__name__)
    app.config.update(
        TESTING=True, SQLALCHEMY_DATABASE_URI="sqlite://", JOBKIT_CONFIG_DIR=config_directory
    )
    db.init_app(app)
    kit.init_app(app)

    @app.post("/notes/<end_action>")
    def add_note(end_action):
        g.seen = g.get("seen", 0) + 1
        note = Note(text="new")
        db.session.add(note)
        EditJob.perform_later(note, "edited")
        if end_action == "commit":
            db.session.commit()
        return str(g.seen)

    with app.app_context():
        db.create_all()
    return app


def provide_app(tmp_path, monkeypatch):
    """The body of an `app` fixture."""
    recorded_values.clear()
    monkeypatch.setattr(
        time, "sleep", lambda _: pytest.fail("The job_queue fixture must not call time.sleep.")
    )
    app = create_app(tmp_path)
    yield app
    with app.app_context():
        db.engine.dispose()


def create_note():
    note = Note()
    db.session.add(note)
    db.session.commit()
    return note


def count_notes():
    return db.session.scalar(select(func.count(Note.id)))
