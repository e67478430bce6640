"""A job never starts before its transaction has committed in each of the app's engines."""

from types import SimpleNamespace

import pytest
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import create_engine, event, inspect, select
from sqlalchemy.orm import Mapped, mapped_column, scoped_session, sessionmaker

from jobkit import Job, JobKit
from jobkit.adapters.outbox import get_outbox_backlog
from jobkit.adapters.outbox.relay import PARTIAL_COMMIT_TIMEOUT
from jobkit.store import schema
from tests.support.manual_worker import ManualWorker

db, kit = SQLAlchemy(), JobKit()


class Order(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)


class Invoice(db.Model):
    __bind_key__ = "billing"
    id: Mapped[int] = mapped_column(primary_key=True)


class LoadJob(Job):
    def perform(self, *records): ...


@pytest.fixture
def app_state(tmp_path):
    app = Flask(__name__, instance_path=str(tmp_path))
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite:///app.sqlite3"
    app.config["SQLALCHEMY_BINDS"] = {"billing": "sqlite:///billing.sqlite3"}
    db.init_app(app)
    kit.init_app(app)
    with app.app_context():
        db.create_all()
        yield app.extensions["jobkit"]
        db.session.remove()
        kit.close()
        for engine in db.engines.values():
            engine.dispose()


def run_jobs(app_state):
    ManualWorker(SimpleNamespace(app_state=app_state)).perform_due()
    return [record.state for record in kit.query()]


def count_outbox_rows():
    row_count = 0
    for engine in db.engines.values():
        with engine.connect() as connection:
            row_count += len(connection.execute(select(schema.outbox)).all())
    return row_count


@pytest.mark.parametrize("models", [[Invoice], [Order, Invoice], [Invoice, Order]], ids=str)
def test_job_is_invisible_until_the_last_commit(app_state, models):
    job_counts = []
    for engine in db.engines.values():
        event.listen(engine, "commit", lambda _: job_counts.append(len(kit.query())))
    db.session.add(record := models[0]())
    LoadJob.perform_later(record)
    db.session.add_all(model() for model in models[1:])
    db.session.commit()
    assert job_counts[: len(models)] == [0] * len(models)
    assert run_jobs(app_state) == ["finished"]
    app_state.adapter.flush_outbox()
    assert count_outbox_rows() == 0


def test_job_commits_in_the_queues_engine_if_only_that_is_written(app_state, monkeypatch):
    monkeypatch.setattr(app_state.adapter, "write_outbox", lambda *_: pytest.fail("No outbox"))
    db.session.scalars(select(Invoice)).all()
    db.session.add(order := Order())
    LoadJob.perform_later(order)
    db.session.commit()
    assert run_jobs(app_state) == ["finished"]


@pytest.mark.parametrize("is_committed_in_both", [True, False])
def test_relay_waits_for_both_engines(app_state, monkeypatch, caplog, is_committed_in_both):
    db.session.add_all(records := [Order(), Invoice()])
    LoadJob.perform_later(*records)
    with monkeypatch.context() as patches:
        patches.setattr(app_state.adapter, "deliver", lambda *_: 1 / 0)
        db.session.commit()
    if not is_committed_in_both:
        with db.engines["billing"].begin() as connection:
            connection.execute(schema.outbox.delete())
    assert app_state.adapter.relay_outbox(drain=True) == is_committed_in_both
    assert get_outbox_backlog(app_state).entry_count == (not is_committed_in_both)
    app_state.clock_offset += PARTIAL_COMMIT_TIMEOUT
    app_state.adapter.relay_outbox()
    assert run_jobs(app_state) == ["finished"] * is_committed_in_both
    assert ("Dropped the outbox entry" in caplog.text) != is_committed_in_both
    assert count_outbox_rows() == 0


def test_drop_all_drops_the_outbox_of_each_engine(app_state):
    db.drop_all()
    assert [inspect(engine).get_table_names() for engine in db.engines.values()] == [[], []]


def test_db_upgrade_covers_plain_binds_and_tolerates_a_read_only_one(tmp_path, caplog):
    (tmp_path / "replica").touch()
    urls = [f"{tmp_path}/app", f"{tmp_path}/billing", f"file:{tmp_path}/replica?mode=ro&uri=true"]
    engines = [create_engine(f"sqlite:///{url}") for url in urls]
    session = scoped_session(
        sessionmaker(engines[0], binds={Invoice: engines[1], Order: engines[2]})
    )
    app = Flask(__name__, instance_path=str(tmp_path))
    plain_kit = JobKit(app, session=session)
    with app.app_context():
        result = app.test_cli_runner().invoke(args=["jobs", "db", "upgrade"])
        assert result.exit_code == 0, result.output
        assert "bind 'Order' cannot enqueue" in caplog.text + result.output
        Invoice.__table__.create(engines[1])
        session.add(invoice := Invoice())
        job = LoadJob.perform_later(invoice)
        session.commit()
        assert plain_kit.find(job.job_id)
        plain_kit.close()
    session.remove()
    for engine in engines:
        engine.dispose()
