"""There is one queue and one outbox, whichever tenant's schema the app has selected."""

from uuid import uuid4

import pytest
from flask import g
from sqlalchemy import event, inspect, text

from jobkit.adapters.outbox import get_outbox_backlog
from tests.sample import Item, db, kit
from tests.sample.jobs.basic import EventJob
from tests.support.manual_worker import ManualWorker


def set_search_path(schema, _monkeypatch):
    db.session.execute(text(f"SET LOCAL search_path TO {schema}, public"))


def set_search_path_on_checkout(schema, _monkeypatch):
    def select_tenant(raw_connection, *_):
        raw_connection.execute(f"SET search_path TO {g.get('tenant', 'public') if g else 'public'}")

    g.tenant = schema
    event.listen(db.engine, "checkout", select_tenant)


def use_database(schema, _monkeypatch):
    db.session.execute(text(f"USE {schema}"))


def translate_on_connection(schema, _monkeypatch):
    db.session.connection(execution_options={"schema_translate_map": {None: schema}})


def translate_on_engine(schema, monkeypatch):
    engine = db.engine.execution_options(schema_translate_map={None: schema})
    monkeypatch.setattr(db.session(), "get_bind", lambda *_, **__: engine)


@pytest.mark.parametrize("has_outbox", [False, True])
@pytest.mark.parametrize(
    ("database", "select_tenant"),
    [
        ("postgresql", set_search_path),
        ("postgresql", set_search_path_on_checkout),
        ("postgresql", translate_on_connection),
        ("postgresql", translate_on_engine),
        ("mariadb", use_database),
    ],
)
def test_tenants_jobs_reach_the_workers(
    make_environment, monkeypatch, database, select_tenant, has_outbox
):
    config = {"JOBKIT_DATABASE_URI": "sqlite:///queue.sqlite3"} if has_outbox else {}
    environment, schema = make_environment(database, **config), f"tenant_{uuid4().hex}"
    adapter = environment.app_state.adapter
    with db.engine.begin() as connection:
        connection.execute(text(f"CREATE SCHEMA {schema}"))
    with environment.app.app_context(), monkeypatch.context() as patches:
        patches.setattr(adapter, "deliver", lambda *_: 1 / 0)  # Leaves the entry to a relay.
        select_tenant(schema, patches)
        connection = db.session.connection()
        db.metadata.create_all(connection, checkfirst=False)
        assert sorted(inspect(connection).get_table_names(schema)) == ["account", "item"]
        for table in ("jobkit_jobs", "jobkit_outbox"):  # As `create_all` once left them.
            connection.execute(text(f"CREATE TABLE {schema}.{table} (n int)"))
        db.session.add(Item(number=1))
        EventJob.perform_later("single")
        kit.batch([EventJob("member")])
        db.session.add(Item(number=2))
        db.session.commit()
    assert get_outbox_backlog(environment.app_state).job_count == 2 * has_outbox
    adapter.relay_outbox(drain=True)
    ManualWorker(environment).perform_due()
    assert environment.get_event_keys() == ["single", "member"]
    assert db.session.scalar(text(f"SELECT count(*) FROM {schema}.item")) == 2


def test_dropping_a_tenants_tables_keeps_the_queue(make_environment):
    make_environment("postgresql")
    job = EventJob.perform_later()
    with db.engine.begin() as connection:
        connection.execute(text("CREATE SCHEMA tenant"))
        connection.execute(text("SET LOCAL search_path TO tenant"))
        db.metadata.create_all(connection)
        connection.execute(text("DROP TABLE public.account, public.item"))
        connection.execute(text("SET LOCAL search_path TO tenant, public"))
        db.metadata.drop_all(connection)
    assert kit.find(job.job_id)
