"""Each usage error produces a one-line message and loses no data."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from flask import Flask
from sqlalchemy import create_engine, func, make_url, select
from sqlalchemy.orm import Session, sessionmaker

from jobkit import (
    ConfigurationError,
    EnqueueError,
    Job,
    JobKit,
    SchemaError,
    SerializationError,
    perform_all_later,
)
from jobkit.adapters.outbox import get_outbox_backlog
from jobkit.store import migrations
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EchoJob, EventJob
from tests.support.service import find_free_port

NAIVE = datetime(2030, 1, 1)  # noqa: DTZ001
CALLS = {
    "missing a required argument: 'value'": lambda: EchoJob.perform_later(),
    "EchoJob.perform(value): too many": lambda: EchoJob.set(wait=1).perform_later(1, 2),
    "unexpected keyword argument 'kye'": lambda: perform_all_later([EventJob(kye=1)]),
    "EventJob.perform(key): too many": lambda: EventJob.perform_now(1, 2),
    "unexpected keyword argument 'vlaue'": lambda: EchoJob.perform_later(vlaue=1),
    "Write EchoJob.set(wait=...)": lambda: EchoJob.perform_later(1, wait=5),
    "Write EventJob.perform_later(...)": lambda: EventJob("lost").perform_later(),
    "Write EventJob.perform_now(...)": lambda: EventJob("lost").perform_now(),
    "Write EventJob.set(...)": lambda: EventJob("lost").set(wait=1),
    "Cannot store argument 'value'": lambda: EchoJob.perform_later(object()),
    "must be a datetime with a time zone": lambda: EventJob.set(wait_until=NAIVE),
    "must be a datetime": lambda: EventJob.set(wait_until=NAIVE.date()),
    "too far": lambda: EventJob.set(wait_until=datetime.max.replace(tzinfo=UTC)),
    "seconds or a timedelta": lambda: EventJob.set(wait="soon"),
    "thousand years": lambda: EventJob.set(wait=1e12),
    "1 to 100 characters": lambda: EventJob.set(queue=""),
    "must be an int": lambda: EventJob.set(priority="high"),
    "32 bits": lambda: EventJob.set(priority=2**31),
    "Expected jobs": lambda: perform_all_later([EventJob]),
    "has no perform()": lambda: type("EmptyJob", (Job,), {}).perform_later(),
}


def count_accounts():
    return db.session.scalar(select(func.count(Account.id)))


@pytest.mark.parametrize("message", CALLS)
def test_invalid_call_raises_one_line_error_and_preserves_transaction(environment, message):
    db.session.add(Account())
    kept = EventJob.perform_later()
    with pytest.raises((TypeError, ValueError, SerializationError)) as raised:
        CALLS[message]()
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)
    db.session.commit()
    assert (count_accounts(), [record.job_id for record in kit.query()]) == (1, [kept.job_id])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"__init__": lambda self: None}, "must not define __init__"),
        ({"perform": lambda self: (yield)}, "must not yield"),
        ({"perform": staticmethod(print)}, "ordinary method"),
        ({"aliases": "old.Name"}, "list of dotted names"),
        ({"timeout": 0}, "longer than zero"),
    ],
)
def test_invalid_class_is_rejected_at_definition(body, message):
    with pytest.raises((TypeError, ValueError), match=message):
        type("WrongJob", (Job,), body)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"JOBKIT_QUEUE_ADAPTER": "soild"}, "Did you mean solid?"),
        ({"JOBKIT_QUEUE_ADAPTER": "absent:Adapter"}, "Cannot load the adapter"),
        ({"JOBKIT_QUEUE_ADAPTER": "flask:Flask"}, "is not an adapter"),
        ({"JOBKIT_ADAPTER": "solid"}, "Did you mean JOBKIT_QUEUE_ADAPTER?"),
        ({"JOBKIT_DATABASE_URI": "postgres://host/name"}, "not a SQLAlchemy URL"),
        ({"TESTING": "False"}, "TESTING is 'False'"),
    ],
)
def test_invalid_config_is_reported_to_caller_and_cli(environment, config, message):
    environment.configure(**config)
    with pytest.raises(ConfigurationError) as raised:
        EventJob.perform_later()
    result = environment.app.test_cli_runner().invoke(args=["jobs", "work", "--drain"])
    assert message in str(raised.value)
    assert (result.exit_code, result.output) == (1, f"Error: {raised.value}\n")


def test_missing_extension_or_app_context_raises():
    with pytest.raises(ConfigurationError, match="needs an app context"):
        EventJob.perform_later()
    with Flask(__name__).app_context(), pytest.raises(ConfigurationError, match=r"JobKit\(app\)"):
        EventJob.perform_later()
    with pytest.raises(TypeError, match="takes a scoped_session"):
        JobKit(session=sessionmaker())


def test_running_job_can_enqueue_its_class_through_self(environment):
    class CountdownJob(Job):
        def perform(self, remaining):
            self.set(wait=60).perform_later(remaining - 1)

    CountdownJob.perform_now(2)
    assert [record.state for record in kit.query()] == ["scheduled"]


def test_record_is_rejected_when_jobkit_has_no_session():
    app = Flask(__name__)
    app.config["JOBKIT_QUEUE_ADAPTER"] = "test"
    JobKit(app)
    engine = create_engine("sqlite://")
    Account.__table__.create(engine)
    with app.app_context(), Session(engine) as session:
        assert EchoJob.perform_later('"$type":"record"').successfully_enqueued
        session.add(account := Account())
        with pytest.raises(ConfigurationError, match=r"JobKit\(session="):
            EchoJob.perform_later([account])
    engine.dispose()


def test_job_class_in_wrong_package_gets_suggestion(environment):
    assert "Did you mean tests.sample.jobs.basic.EventJob?" in environment.run_cli(
        "enqueue", "jobs.basic.EventJob", status=1
    )


def test_status_warns_that_in_memory_queue_is_per_process(environment):
    environment.configure(JOBKIT_QUEUE_ADAPTER="async")
    assert "sees none of your running app's" in environment.run_cli("status")


def test_missing_tables_error_suggests_upgrade_and_preserves_transaction(make_environment):
    environment = make_environment("postgresql")
    with db.engine.begin() as connection:
        migrations.drop_tables(connection)
    db.session.add(Account())
    db.session.flush()
    with pytest.raises(SchemaError, match="missing from") as raised:
        EventJob.perform_later()
    db.session.commit()
    assert count_accounts() == 1
    assert str(raised.value).endswith("Run `jobkit db upgrade`.")
    assert environment.run_cli("work", "--drain", status=1) == f"Error: {raised.value}\n"


def test_unavailable_queue_database_preserves_transaction(environment):
    environment.configure(
        JOBKIT_DATABASE_URI=f"postgresql+psycopg://user@127.0.0.1:{find_free_port()}/queue"
    )
    with pytest.raises(EnqueueError, match="is not available") as raised:
        EventJob.perform_later()
    db.session.add(Account())
    EventJob.perform_later()
    db.session.commit()
    assert count_accounts() == 1
    assert get_outbox_backlog(environment.app_state).job_count == 1
    for cli_args in (["db", "upgrade"], ["db", "current"], ["work", "--drain"]):
        result = environment.app.test_cli_runner().invoke(args=["jobs", *cli_args])
        assert (result.exit_code, result.output) == (1, f"Error: {raised.value}\n")


@pytest.mark.parametrize("has_writes", [False, True])
def test_lost_database_connection_raises_enqueue_error(make_environment, postgresql, has_writes):
    environment = make_environment("postgresql")
    EventJob.perform_later()
    allow = f"ALTER DATABASE {make_url(environment.url).database} ALLOW_CONNECTIONS "
    postgresql._execute_as_admin(allow + "false")
    environment.app_state.adapter.store.disconnect()
    db.engine.dispose()
    db.session.add_all([Account()] * has_writes)
    with pytest.raises(EnqueueError, match="is not available"):
        EventJob.perform_later()
    db.session.rollback()
    postgresql._execute_as_admin(allow + "true")
    EventJob.perform_later()
    assert kit.counts()["ready"] == 2


@pytest.mark.parametrize(
    ("source", "cli_args", "message"),
    [
        (None, [], "jobkit --app"),
        (None, ["--app", "absent"], "Could not import 'absent'"),
        ("import flask; app = flask.Flask(__name__)", [], "JobKit(app)"),
    ],
)
def test_missing_app_or_extension_prints_one_line_error(tmp_path, source, cli_args, message):
    if source:
        (tmp_path / "app.py").write_text(source)
    command = [sys.executable, "-m", "jobkit", *cli_args, "work"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert message in line
