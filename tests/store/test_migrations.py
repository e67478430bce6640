"""jobkit's own revisions, and how its tables coexist with the app's."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import Column, Integer, MetaData, Table, inspect, text

from jobkit import SchemaError
from jobkit.store import migrations, schema
from tests.sample import Account, Item, db, kit
from tests.sample.jobs.basic import EventJob
from tests.support.waiting import wait_until


def run_db_command(environment, *cli_args, status=0):
    result = environment.app.test_cli_runner().invoke(
        args=["jobs", "db", *cli_args], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result.output


def get_table_names():
    return set(inspect(db.engine).get_table_names())


def reflect_schema():
    """jobkit's tables as the database itself describes them."""
    inspector = inspect(db.engine)
    parts = (
        inspector.get_columns,
        inspector.get_pk_constraint,
        inspector.get_indexes,
        inspector.get_table_options,
    )
    return {name: [to_comparable(part(name)) for part in parts] for name in schema.metadata.tables}


def to_comparable(value):
    match value:
        case dict():
            return {key: to_comparable(item) for key, item in value.items()}
        case list():
            return [to_comparable(item) for item in value]
    return getattr(value, "text", repr(value))


def test_migrating_down_and_up_produces_the_schema_in_the_code(database_environment):
    created = reflect_schema()
    assert run_db_command(database_environment, "current") == f"{schema.REVISION} (head)\n"

    run_db_command(database_environment, "downgrade", "base", "--yes")
    assert get_table_names() == {"account", "item", "jobkit_version"}
    assert "Run `jobkit db upgrade`" in run_db_command(database_environment, "current")

    for _ in range(2):
        assert "up to date" in run_db_command(database_environment, "upgrade")
    assert reflect_schema() == created
    assert kit.find(EventJob.perform_later().job_id).state == "ready"


def test_printed_sql_builds_the_same_schema(database_environment):
    created = reflect_schema()
    with db.engine.begin() as connection:
        migrations.drop_tables(connection)
    sql = run_db_command(database_environment, "upgrade", "--sql")
    assert get_table_names() == {"account", "item"}
    with db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        for statement in sql.strip().rstrip(";").split(";\n"):
            connection.exec_driver_sql(statement)
    assert reflect_schema() == created
    assert "(head)" in run_db_command(database_environment, "current")


def test_sqlite_never_reuses_a_row_id_after_a_migration_either(environment):
    run_db_command(environment, "downgrade", "--yes")
    run_db_command(environment, "upgrade")
    sql = db.session.scalar(text("SELECT sql FROM sqlite_master WHERE name = 'jobkit_jobs'"))
    assert "AUTOINCREMENT" in sql


def test_downgrade_requires_confirmation(environment):
    assert "delete every job" in run_db_command(environment, "downgrade", status=1)
    assert "jobkit_jobs" in get_table_names()


@pytest.mark.parametrize(
    "cli_args", [("downgrade", "-y", "9"), ("upgrade", "--sql", "--from", "9")]
)
def test_unknown_revision_prints_one_line_error(environment, cli_args):
    (line,) = run_db_command(environment, *cli_args, status=1).splitlines()
    assert line.startswith("Error: Cannot use the revision '9'")


def test_from_without_sql_runs_nothing(environment):
    assert "--from needs --sql" in run_db_command(
        environment, "upgrade", "--from", "0001", status=1
    )


def test_directory_creation_failure_prints_one_line_error(environment):
    environment.configure(JOBKIT_DATABASE_URI=f"{environment.url}/queue.sqlite3")
    (line,) = run_db_command(environment, "upgrade", status=1).splitlines()
    assert line.startswith("Error: Cannot create the directory of")


def set_revision(revision):
    db.session.execute(schema.version.update().values(version_num=revision))
    db.session.commit()


def test_outdated_tables_are_rejected_before_the_transaction_is_touched(database_environment):
    set_revision("0000")
    db.session.add(account := Account())
    with pytest.raises(SchemaError, match=r"out of date .* `jobkit db upgrade`"):
        EventJob.perform_later(account)
    assert account in db.session.new
    db.session.commit()
    assert account.id == 1


def test_newer_schema_revision_is_accepted(environment):
    set_revision("9999")
    assert EventJob.perform_later().successfully_enqueued
    run_db_command(environment, "upgrade")


def test_create_all_and_drop_all_cover_the_queue(environment):
    job = EventJob.perform_later()
    db.create_all()
    assert kit.find(job.job_id)
    db.drop_all()
    assert get_table_names() == set()


def test_dropping_only_some_tables_leaves_the_queue(environment):
    job = EventJob.perform_later()
    Table("scratch", other := MetaData(), Column("n", Integer))
    other.create_all(db.engine)
    other.drop_all(db.engine)
    db.metadata.drop_all(db.engine, tables=[Item.__table__])
    assert kit.find(job.job_id)


APP = """
from flask import Flask
from flask_migrate import Migrate, init, migrate, upgrade
from flask_sqlalchemy import SQLAlchemy

app = Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = {url!r}
db = SQLAlchemy(app)
Migrate(app, db)
db.Table("account", db.Column("id", db.Integer, primary_key=True))
with app.app_context():
    init()
    migrate()
    upgrade()
"""


def test_apps_own_migration_never_drops_the_queue(tmp_path, environment):
    """Not even where the app does not import jobkit."""
    job = EventJob.perform_later()
    with closing(sqlite3.connect(db.engine.url.database)) as file:
        file.execute("CREATE TABLE jobkit_named_by_the_app (n int)")
    (tmp_path / "own.py").write_text(APP.format(url=environment.url))
    result = subprocess.run(
        [sys.executable, "own.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert get_table_names() == {"account", "alembic_version", *schema.metadata.tables}
    assert "jobkit_jobs" not in result.stderr
    assert kit.find(job.job_id)


def test_an_upgrade_that_waits_for_its_lock_lets_the_previous_release_enqueue(make_environment):
    environment = make_environment("postgresql")
    store = environment.app_state.adapter.store
    with store.transaction() as connection:
        migrations.downgrade_tables(connection, "0001")
    db.session.execute(text("SELECT count(*) FROM jobkit_jobs"))
    insert_job = (
        "SET statement_timeout = '10s';"
        " INSERT INTO jobkit_jobs"
        " (job_id, job_class, queue, priority, state, enqueued_at, arguments)"
        " VALUES ('old', 'OldJob', 'default', 0, 'ready', 0, '{}')"
    )
    is_waiting = text("SELECT count(*) FROM pg_locks WHERE NOT granted")
    with ThreadPoolExecutor() as executor, store.connect() as connection:
        upgrade = executor.submit(migrations.upgrade_store, store)
        try:
            wait_until(lambda: connection.scalar(is_waiting))
            connection.exec_driver_sql(insert_job)
        finally:
            db.session.rollback()
    upgrade.result()
    assert (migrations.get_stored_revision(store), kit.counts()["ready"]) == (schema.REVISION, 1)


def test_an_interrupted_upgrade_can_be_repeated(make_environment):
    store = make_environment("postgresql").app_state.adapter.store
    created = reflect_schema()
    set_revision("0001")
    migrations.upgrade_store(store)
    assert reflect_schema() == created
