"""Every way to set jobkit up: with Flask-SQLAlchemy, plain SQLAlchemy or no database."""

import sqlite3
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from flask import Flask, current_app
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import create_engine, event, insert, select
from sqlalchemy.orm import scoped_session, sessionmaker

from jobkit import AsyncAdapter, ConfigurationError, Job, JobKit, SchemaError
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EventJob
from tests.support.manual_worker import ManualWorker
from tests.support.scripts import run_script
from tests.support.waiting import wait_until

recorded = []


class AppJob(Job):
    def perform(self):
        recorded.append(current_app._get_current_object())


@pytest.fixture
def make_app(tmp_path):
    recorded.clear()
    with ExitStack() as stack:

        def create_app(name="instance", session=None, **config):
            app = Flask(__name__, instance_path=str(tmp_path / name))
            app.config.update(config)
            JobKit(app, session=session)
            stack.callback(app.extensions["jobkit"].close)
            return app

        yield create_app


def upgrade_schema(app):
    with app.app_context():
        result = app.test_cli_runner().invoke(args=["jobs", "db", "upgrade"])
    assert result.exit_code == 0, result.output


def run_due_jobs(app):
    ManualWorker(SimpleNamespace(app_state=app.extensions["jobkit"])).perform_due()


@pytest.mark.parametrize("kit_first", [True, False])
def test_flask_sqlalchemy_is_found_in_either_order(tmp_path, kit_first):
    app, extension_instance = Flask(__name__, instance_path=str(tmp_path)), JobKit()
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite:///app.sqlite3"
    for extension in (extension_instance, db) if kit_first else (db, extension_instance):
        extension.init_app(app)
    with app.app_context():
        db.create_all()
        db.session.add(Account())
        AppJob.perform_later()
        db.session.rollback()
        kept = AppJob.perform_later()
        db.engine.dispose()
    assert [record.job_id for record in extension_instance.query()] == [kept.job_id]
    assert extension_instance.cancel(kept.job_id) == "cancelled"  # With no app context too.
    extension_instance.close()


def test_setting_up_reads_no_config_and_starts_nothing(make_app, tmp_path):
    threads = set(threading.enumerate())
    app = make_app(JOBKIT_QUEUE_ADAPTER="nonsense")
    assert set(threading.enumerate()) <= threads
    assert list(tmp_path.iterdir()) == []
    app.config["JOBKIT_QUEUE_ADAPTER"] = "inline"
    with app.app_context():
        AppJob.perform_later()
    assert recorded == [app]


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({}, "solid"),
        ({"TESTING": True}, "test"),
        ({"TESTING": True, "JOBKIT_QUEUE_ADAPTER": "inline"}, "inline"),
        ({"JOBKIT_QUEUE_ADAPTER": "jobkit:InlineAdapter"}, "inline"),
        ({"JOBKIT_QUEUE_ADAPTER": AsyncAdapter(max_threads=1)}, "async"),
    ],
)
def test_config_picks_the_adapter(make_app, config, name):
    assert make_app(**config).extensions["jobkit"].adapter.name == name


def test_db_upgrade_creates_sqlite_file_for_app_without_database(make_app, tmp_path):
    app = make_app()
    with app.app_context():
        with pytest.raises(SchemaError, match="jobkit db upgrade"):
            AppJob.perform_later()
        assert list(tmp_path.iterdir()) == []
        upgrade_schema(app)
        AppJob.perform_later()
    run_due_jobs(app)
    assert recorded == [app]
    with closing(sqlite3.connect(tmp_path / "instance" / "jobkit.sqlite3")) as file:
        assert file.execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.mark.parametrize("adapter", ["solid", "test", AsyncAdapter()], ids=["solid", "test", "one"])
def test_several_apps_share_nothing(make_app, adapter):
    apps = [make_app(name, JOBKIT_QUEUE_ADAPTER=adapter) for name in ("first", "second")]
    for app in apps:
        upgrade_schema(app)
        with app.app_context():
            job = AppJob.set(queue=app.instance_path[-5:]).perform_later()
            assert [record.job_id for record in kit.query()] == [job.job_id]
    if isinstance(adapter, str):
        for app in apps:
            run_due_jobs(app)
    wait_until(lambda: len(recorded) == 2)
    assert set(recorded) == set(apps)


def test_queue_connects_with_the_app_engines_events(environment):
    statements = []
    event.listen(
        db.engine, "connect", lambda driver, _: driver.set_trace_callback(statements.append)
    )
    EventJob.perform_later()
    assert any(statement.startswith("INSERT INTO jobkit_jobs") for statement in statements)


def test_separate_queue_database_adds_only_the_outbox_to_app_database(make_environment, tmp_path):
    environment = make_environment(JOBKIT_DATABASE_URI="sqlite:///queue.sqlite3")
    EventJob.perform_later("a")
    ManualWorker(environment).perform_due()
    assert environment.get_event_keys() == ["a"]
    assert (tmp_path / "queue.sqlite3").exists()
    assert db.inspect(db.engine).get_table_names() == ["account", "item", "jobkit_outbox"]


def test_database_in_memory_is_rejected_except_in_tests(make_app):
    app = make_app(SQLALCHEMY_DATABASE_URI="sqlite://")
    extension_instance = SQLAlchemy(app)
    with app.app_context():
        extension_instance.create_all()
        with pytest.raises(ConfigurationError, match="in memory"):
            AppJob.perform_later()
        app.testing = True
        kit.close()
        assert AppJob.perform_later().successfully_enqueued
        extension_instance.engine.dispose()


def test_run_worker_starts_on_first_request(make_environment):
    environment = make_environment(JOBKIT_RUN_WORKER=True)
    job = EventJob.perform_later()
    environment.app.test_client().get("/")
    environment.wait_for_state(job, "finished")


def test_with_run_worker_missing_tables_do_not_break_pages(make_app, caplog):
    app = make_app(JOBKIT_RUN_WORKER=True)
    app.add_url_rule("/", view_func=lambda: "page")
    assert app.test_client().get("/").text == "page"
    assert "jobkit db upgrade" in caplog.text


session = scoped_session(sessionmaker())


class RenameJob(Job):
    def perform(self, account, name):
        recorded.append(session())
        account.name = name
        session.commit()


class AsyncRenameJob(RenameJob):
    async def perform(self, account, name):
        super().perform(account, name)


class TestPlainSQLAlchemy:
    @pytest.fixture(params=["solid", "inline"])
    def app(self, request, make_app, tmp_path):
        engine = create_engine(f"sqlite:///{tmp_path}/plain.sqlite3")
        session.configure(bind=engine)
        app = make_app(session=session, JOBKIT_QUEUE_ADAPTER=request.param)
        with app.app_context():
            Account.metadata.create_all(engine)
            yield app
            session.remove()
        engine.dispose()

    def run_pending_jobs(self, app):
        if app.config["JOBKIT_QUEUE_ADAPTER"] == "solid":
            run_due_jobs(app)

    @pytest.mark.parametrize("job_class", [RenameJob, AsyncRenameJob])
    def test_each_job_runs_after_commit_in_its_own_session(self, app, job_class):
        caller_session = session()
        session.add(account := Account())
        job_class.perform_later(account, "first")
        job_class.perform_later(account, "second")
        assert recorded == []
        session.commit()
        self.run_pending_jobs(app)
        assert len({caller_session, *recorded}) == 3
        assert session() is caller_session
        assert account.name == "second"

    def test_rollback_drops_the_job(self, app):
        session.add(account := Account())
        RenameJob.perform_later(account, "never")
        session.rollback()
        self.run_pending_jobs(app)
        assert recorded == []

    @pytest.mark.parametrize("job_class", [RenameJob, AsyncRenameJob])
    def test_perform_now_uses_the_callers_session(self, app, job_class):
        session.add(account := Account())
        job_class.perform_now(account, "now")
        assert recorded == [session()]
        assert session.scalar(select(Account.name)) == "now"


def test_autocommit_engine_does_not_defer_jobs(make_environment):
    make_environment(SQLALCHEMY_ENGINE_OPTIONS={"isolation_level": "AUTOCOMMIT"}, TESTING=True)
    db.session.execute(insert(Account))
    assert kit.find(EventJob.perform_later().job_id).state == "ready"


def test_after_commit_listener_registered_before_jobkit_can_enqueue(tmp_path):
    output = run_script(
        tmp_path,
        """
        app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite:///app.sqlite3"
        from flask_sqlalchemy import SQLAlchemy
        db = SQLAlchemy(app)
        db.event.listen(db.session, "after_commit", lambda _: PrintJob.perform_later("hello"))
        kit = JobKit(app)
        with app.app_context():
            db.create_all()
            db.session.execute(db.text("CREATE TABLE written (n int)"))
            db.session.commit()
            print(kit.query()[0].job_class)
        """,
    )
    assert output == "script.PrintJob\n"


def test_parent_and_child_can_enqueue_after_fork(tmp_path):
    output = run_script(
        tmp_path,
        """
        kit = JobKit(app)
        app.test_cli_runner().invoke(args=["jobs", "db", "upgrade"])
        with app.app_context():
            PrintJob.perform_later("before")
            child = os.fork()
            for _ in range(50):
                PrintJob.perform_later("after")
            if child:
                assert os.waitpid(child, 0)[1] == 0
                print(len({record.job_id for record in kit.query()}))
        """,
    )
    assert output == "101\n"
