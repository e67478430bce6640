"""Databases that restart, fail over or sit behind a pooler."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import create_engine, text

from jobkit import EnqueueError, perform_all_later
from tests.chaos.fault_proxy import FaultProxy
from tests.runtime.jobs import BarrierCreditJob, SlowStatementJob
from tests.runtime.probes import count_slow_statements
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.sample.jobs.flow_control import LimitOneJob
from tests.support.servers import MariaDB, PgBouncer, Postgres
from tests.support.waiting import wait_until


@pytest.fixture(params=[Postgres, MariaDB], scope="module")
def dedicated_server(request):
    with request.param() as server:
        yield server


def test_worker_survives_outage_and_logs_it_once(dedicated_server, make_environment):
    environment = make_environment(dedicated_server.create_database(), JOBKIT_ALIVE_THRESHOLD=2)
    job = BarrierJob.perform_later()
    perform_all_later(map(EventJob, range(50)))
    worker = environment.start_worker("--threads", "1")
    environment.wait_for_event("start")
    dedicated_server.stop()
    try:
        environment.release_barrier()
        ended = environment.wait_for_event("end")
        with pytest.raises(EnqueueError, match="is not available"):
            EventJob.perform_later()
        wait_until(lambda: environment.app_state.now() > ended.at + 4)  # Twice the alive threshold.
    finally:
        dedicated_server.start()
    environment.wait_for_count("finished", 51)
    assert (kit.find(job.job_id).executions, len(environment.get_events("start"))) == (1, 1)
    assert worker.log.count("The worker keeps trying") == 1
    assert "Traceback" not in worker.log


def test_enqueue_reconnects_after_database_restart(dedicated_server, make_environment):
    make_environment(dedicated_server.create_database())
    for enqueue in (EventJob.perform_later, lambda: perform_all_later(map(EventJob, "ab"))):
        enqueue()
        dedicated_server.restart()
        enqueue()
    assert kit.counts()["ready"] == 6


def test_result_is_recorded_after_read_only_period(make_environment):
    environment = make_environment("postgresql")
    job = BarrierJob.perform_later()
    worker = environment.start_worker()
    environment.wait_for_event("start")
    name = db.engine.url.database
    admin = create_engine(db.engine.url.set(database="postgres"), isolation_level="AUTOCOMMIT")
    with admin.connect() as connection:
        connection.execute(text(f"ALTER DATABASE {name} SET default_transaction_read_only = on"))
        ended = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = :name"
        connection.execute(text(ended), {"name": name})
        environment.release_barrier()
        environment.wait_for_event("end")
        worker.wait_for_log("The worker keeps trying")
        connected = "SELECT count(*) FROM pg_stat_activity WHERE datname = :name"
        wait_until(lambda: connection.scalar(text(connected), {"name": name}))
        # The connections made meanwhile stay read-only, as on a demoted primary.
        connection.execute(text(f"ALTER DATABASE {name} RESET default_transaction_read_only"))
    admin.dispose()
    kit.close()
    assert environment.wait_for_state(job, "finished").executions == 1


def test_long_sqlite_write_lock_does_not_expire_workers(environment):
    environment.configure(JOBKIT_ALIVE_THRESHOLD=2)
    job = BarrierJob.perform_later()
    environment.start_worker()
    environment.start_worker()
    environment.wait_for_event("start")
    with closing(sqlite3.connect(db.engine.url.database, timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        locked_at = environment.app_state.now()
        wait_until(lambda: environment.app_state.now() > locked_at + 4)
    environment.wait_for_state(EventJob.perform_later(), "finished")
    environment.release_barrier()
    assert environment.wait_for_state(job, "finished").executions == 1


def test_limits_hold_behind_pgbouncer_without_notifications(postgresql, make_environment):
    with PgBouncer(postgresql) as pooler:
        environment = make_environment(pooler.url_for(postgresql.create_database()))
        worker = environment.start_worker("--processes", "2")
        for number in range(40):
            LimitOneJob.perform_later("key", number)
        environment.wait_for_count("finished", 40)
        assert [event.event for event in environment.get_events()] == ["start", "end"] * 40
        worker.stop()
        assert "ERROR" not in worker.log


def test_job_on_a_silent_connection_is_retried_but_a_slow_statement_continues(server_environment):
    environment = server_environment
    db.session.add(Account(id=1))
    db.session.commit()
    job, slow_job = BarrierCreditJob.perform_later(), SlowStatementJob.perform_later()
    with FaultProxy(db.engine.url.port) as proxy:
        environment.config["SQLALCHEMY_DATABASE_URI"] = proxy.build_url(environment.url)
        environment.start_worker()
        environment.wait_for_event("locked")
        wait_until(count_slow_statements)
        proxy.break_connections()
        environment.release_barrier()
        environment.wait_for_state(job, "finished")
        assert (db.session.get(Account, 1).balance, kit.find(slow_job.job_id).state) == (
            1,
            "running",
        )
        kit.cancel(slow_job.job_id)
        wait_until(lambda: not count_slow_statements())
