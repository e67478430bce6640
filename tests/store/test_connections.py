"""The store's own connections: lost ones, borrowed ones, forks, encodings and drivers."""

import copy
import ctypes
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg_pool
import pymysql
import pytest
from sqlalchemy import NullPool, create_engine, event, exc, insert, make_url, text

from jobkit import ConfigurationError, EnqueueError, Job, StoreError, perform_all_later
from jobkit.adapters.stored import get_store
from jobkit.orm.transient_errors import is_transient_error
from jobkit.payload import FINISHED, Outcome
from jobkit.store import (
    app_connections,
    claims,
    inserts,
    operations,
    outcomes,
    raw_connections,
    watchdog,
)
from jobkit.store.connections import Store
from jobkit.store.engine import get_raw_connection
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EchoJob, EventJob, FailingJob
from tests.support.environment import ROOT
from tests.support.manual_worker import ManualWorker, get_job_states
from tests.support.service import HOST
from tests.support.waiting import wait_until


class DiscardingProxy:
    """A loopback proxy that can discard the bytes of its open connections, and of new ones."""

    def __init__(self, url):
        self._target = (HOST, make_url(url).port)
        self._listener = socket.create_server((HOST, 0))
        self.url = str(make_url(url).set(port=self._listener.getsockname()[1]))
        self._sockets, self._silenced = [], set()
        self.silences_new_connections = False
        threading.Thread(target=self._accept, daemon=True).start()

    def silence_open_connections(self):
        self._silenced.update(self._sockets)

    def close(self):
        for each in [self._listener, *self._sockets]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += pair
                if self.silences_new_connections:
                    self._silenced.update(pair)
                for args in (pair, pair[::-1]):
                    threading.Thread(target=self._relay, args=args, daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while chunk := source.recv(65536):
                if source not in self._silenced:
                    sink.sendall(chunk)


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(watchdog, "REPLY_TIMEOUT", 0.2)
    monkeypatch.setattr(watchdog, "_CHECK_INTERVAL", 0.05)


@pytest.fixture
def proxy(server_environment, short_timeouts):
    with closing(DiscardingProxy(server_environment.url)) as proxy:
        server_environment.configure(JOBKIT_DATABASE_URI=proxy.url)
        yield proxy
        kit.close()


@pytest.mark.parametrize("job_count", [1, 3])
def test_an_enqueue_replaces_a_silent_connection(proxy, job_count):
    perform_all_later(map(EventJob, range(job_count)))
    proxy.silence_open_connections()
    perform_all_later(map(EventJob, range(job_count)))
    assert kit.counts()["ready"] == 2 * job_count


def test_a_claim_fails_on_a_silent_connection_and_then_reconnects(server_environment, proxy):
    manual_worker = ManualWorker(server_environment)
    EventJob.perform_later()
    proxy.silence_open_connections()
    with suppress(StoreError):  # Unless the pool's ping has replaced the connection.
        claims.find_ready_queues(manual_worker.store)
    assert len(manual_worker.claim()) == 1


def test_an_enqueue_raises_if_new_connections_are_silent_too(proxy, monkeypatch):
    EventJob.perform_later()
    monkeypatch.setattr(raw_connections, "CONNECT_TIMEOUT", 0.3)
    monkeypatch.setattr(raw_connections, "_PROBE_TIMEOUT", 0.3)
    proxy.silences_new_connections = True
    proxy.silence_open_connections()
    with pytest.raises(EnqueueError, match=r"no connection within 0\.3 seconds"):
        EventJob.perform_later()


def test_a_statement_that_waits_for_a_lock_is_not_ended(
    server_environment, short_timeouts, monkeypatch
):
    job, probes = EventJob.perform_later(), []
    find_busy_sessions = raw_connections.Connector.find_busy_sessions
    monkeypatch.setattr(
        raw_connections.Connector,
        "find_busy_sessions",
        lambda connector: probes.append(1) or find_busy_sessions(connector),
    )
    store = server_environment.app_state.adapter.store
    db.session.execute(text("UPDATE jobkit_jobs SET priority = 1"))
    with ThreadPoolExecutor() as executor:
        future = executor.submit(operations.cancel_job, store, job.job_id)
        wait_until(lambda: len(probes) >= 3 or future.done())
        db.session.commit()
    assert future.result() == "cancelled"


def test_a_bulk_enqueue_stores_a_repeated_job_once(database_environment):
    jobs = [EventJob(number) for number in range(100)]
    assert jobs[0].job_id
    perform_all_later([*jobs, copy.copy(jobs[0])])
    assert kit.counts()["ready"] == 100


def test_a_retried_insert_skips_a_job_that_has_already_run(server_environment):
    manual_worker = ManualWorker(server_environment)
    EventJob.perform_later()
    [payload] = manual_worker.claim()
    manual_worker.record_outcome(payload, FINISHED)
    inserts._retry_insert(manual_worker.store, [payload], StoreError("The reply was lost."))
    assert kit.counts()["ready"] == 0


def test_a_connection_returns_to_the_apps_pool_with_its_own_settings(postgresql, make_environment):
    environment = make_environment("postgresql")
    url = make_url(environment.url).set(drivername="postgresql")
    with psycopg_pool.ConnectionPool(str(url), min_size=3, close_returns=True) as pool:
        engine = create_engine(environment.url, creator=pool.getconn, poolclass=NullPool)
        payload = EventJob.perform_later()._payload
        store = Store(engine, environment.app_state.now, keep_finished=True)
        for _ in range(3):
            payload.job_id = EventJob().job_id
            inserts.start_insert(store, [payload])
            claims.find_ready_queues(store)
            store.dialect.create_listener(store, sys.__stdin__.fileno()).close()
            store.disconnect()
        for connection in [pool.getconn(timeout=10) for _ in range(3)]:
            state = connection.execute(
                "SELECT current_setting('enable_seqscan'), array(SELECT pg_listening_channels())"
            ).fetchone()
            assert (connection.autocommit, state) == (False, ("on", []))
            connection.close()
    assert kit.counts()["ready"] == 4


def test_the_apps_checkout_listeners_do_not_apply_to_the_store(make_environment):
    make_environment("postgresql")

    @event.listens_for(db.engine, "checkout")
    def select_tenant(connection, *_):
        connection.execute("SET search_path TO tenant")

    assert get_job_states(EventJob.perform_later()) == ["ready"]
    assert db.session.scalar(text("SHOW search_path")) == "tenant"


def test_a_child_forked_without_hooks_opens_its_own_connections(server_environment):
    store = server_environment.app_state.adapter.store

    def get_session_id():
        EventJob.perform_later()
        with store.connect() as connection:
            return get_raw_connection(connection.connection).session_id

    parent_session_id = get_session_id()
    watchdog.watchdog.stop()
    if (pid := ctypes.PyDLL(None).fork()) == 0:  # As uWSGI forks.
        try:
            os._exit(int(get_session_id() == parent_session_id))
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0
    assert get_session_id() == parent_session_id
    assert kit.counts()["ready"] == 3


GEVENT_SCRIPT = """
from gevent import monkey, sleep, spawn
monkey.patch_all()
from sqlalchemy import text
from tests.sample import create_app, db
from tests.sample.jobs.basic import EventJob

def enqueue():
    with app.app_context():
        EventJob.perform_later()

app = create_app()
enqueue()
with app.app_context():
    is_sqlite = db.engine.name == "sqlite"
    db.session.execute(text("DELETE FROM account" if is_sqlite else "LOCK TABLE jobkit_jobs"))
    greenlet = spawn(enqueue)
    sleep(0.05)
    db.session.commit()
    greenlet.get()
"""


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_waiting_enqueue_lets_other_greenlets_run(make_environment, database):
    process_env = make_environment(database).build_process_env()
    command = [sys.executable, "-c", GEVENT_SCRIPT]
    subprocess.run(command, cwd=ROOT, env=process_env, timeout=25, check=True)
    assert kit.counts()["ready"] == 2


def test_a_default_socket_timeout_does_not_break_the_driver(server_environment):
    socket.setdefaulttimeout(30)
    try:
        assert get_job_states(EventJob.perform_later()) == ["ready"]
    finally:
        socket.setdefaulttimeout(None)


def test_an_unchanged_checkpoint_counts_without_found_rows(make_environment):
    environment = make_environment("mariadb")
    manual_worker, url = ManualWorker(environment), make_url(environment.url)
    EventJob.perform_later()
    [payload] = manual_worker.claim()
    arguments = url.translate_connect_args(username="user")
    engine = create_engine(url, creator=lambda: pymysql.connect(**arguments))
    with closing(Store(engine, environment.app_state.now, keep_finished=True)) as store:
        for worker_id, expected in [(manual_worker.id, True)] * 2 + [(0, False)]:
            assert claims.write_fenced(store, worker_id, payload.row, steps="{}") is expected


def test_timestamps_are_exact_whatever_extra_float_digits_is(make_environment):
    environment = make_environment("postgresql")
    environment.configure(
        JOBKIT_DATABASE_URI=f"{environment.url}?options=-cextra_float_digits%3D-5"
    )
    job = EventJob.perform_later()
    assert ManualWorker(environment).claim()[0].enqueued_at == job._payload.enqueued_at


@pytest.mark.parametrize("database", ["postgresql", "mariadb"])
def test_a_narrow_encoding_stores_any_argument_result_and_error(
    request, make_environment, database
):
    server = request.getfixturevalue(database)
    url = server.create_database() + "?charset=utf8"
    if database == "postgresql":
        url = url.removesuffix("?charset=utf8") + "_latin1"
        name = make_url(url).database
        server._execute_as_admin(
            f"CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"
        )
    manual_worker, value = ManualWorker(make_environment(url)), "5 € \N{GRINNING FACE}"
    jobs = [EchoJob.perform_later(value), *map(FailingJob.perform_later, [value, "x" * 3000])]
    manual_worker.perform_due()
    assert get_job_states(*jobs) == ["finished", "failed", "failed"]
    assert kit.find(jobs[0].job_id).result == value
    assert kit.find(jobs[1].job_id).errors[0].message == value


@pytest.mark.parametrize("database", ["postgresql", "mariadb"])
def test_an_outcome_that_cannot_be_stored_fails_only_its_job(make_environment, database):
    manual_worker = ManualWorker(make_environment(database))
    jobs = [EventJob.perform_later() for _ in range(2)]
    result = "\0" if database == "postgresql" else "x" * manual_worker.store.max_statement_size
    first, second = manual_worker.claim(2)
    by_row = {first.row: Outcome("finished", result=result), second.row: FINISHED}
    outcomes.record_outcomes(manual_worker.store, manual_worker.id, by_row)
    assert get_job_states(*jobs) == ["failed", "finished"]
    assert "could not be stored" in kit.find(jobs[0].job_id).errors[0].message


def test_a_lock_timeout_is_transient(make_environment):
    make_environment("postgresql")
    db.session.execute(text("LOCK TABLE account"))
    with db.engine.connect() as connection, pytest.raises(exc.OperationalError) as raised:
        connection.execute(text("SET lock_timeout = 1; SELECT * FROM account"))
    assert is_transient_error(raised.value)


def test_a_full_database_is_transient(environment):
    db.session.execute(text("PRAGMA max_page_count = 1"))
    with pytest.raises(exc.OperationalError, match="full") as raised:
        db.session.execute(text("INSERT INTO account VALUES (1, zeroblob(100000), 0)"))
    assert is_transient_error(raised.value)


def test_a_job_that_meets_a_read_only_server_renews_the_apps_pool(make_environment):
    class WritingJob(Job):
        transactional = True

        def perform(self):
            db.session.add(Account())

    manual_worker = ManualWorker(make_environment("postgresql"))
    job = WritingJob.perform_later()
    db.session.execute(text("SET default_transaction_read_only = on"))
    db.session.commit()
    manual_worker.perform_due()
    manual_worker.advance_clock(1)
    assert (kit.find(job.job_id).state, kit.find(job.job_id).executions) == ("finished", 2)


@pytest.mark.parametrize(
    ("scheme", "suggestion"),
    [
        ("postgresql+pg8000", "postgresql+psycopg://"),
        ("postgresql+asyncpg", "postgresql+psycopg://"),
        ("postgresql+psycopg_async", "postgresql+psycopg://"),
        ("mysql+aiomysql", "mysql+pymysql://"),
        ("sqlite+aiosqlite", "sqlite+pysqlite://"),
    ],
)
def test_an_unsupported_driver_is_rejected_with_a_suggestion(environment, scheme, suggestion):
    environment.configure(JOBKIT_DATABASE_URI=f"{scheme}:///queue")
    with pytest.raises(ConfigurationError) as raised:
        EventJob.perform_later()
    assert suggestion in str(raised.value)


def test_only_app_calls_on_lost_connections_are_aborted(server_environment, proxy, monkeypatch):
    monkeypatch.setattr(app_connections, "REPLY_TIMEOUT", 0.2)
    store, engine = get_store(server_environment.app_state), create_engine(proxy.url)
    lost = engine.connect()
    proxy.silence_open_connections()
    waiting, lock_holder = engine.connect(), db.engine.connect()
    with ThreadPoolExecutor() as executor, lock_holder:
        lock_holder.execute(statement := insert(Account).values(id=1))
        lost_call, waiting_call = (executor.submit(c.execute, statement) for c in (lost, waiting))
        session_id, _ = app_connections._identify_session(waiting)
        wait_until(lambda: session_id in store.connector.find_busy_sessions())

        def abort_lost_call():
            app_connections.abort_lost_calls(store, lambda: {1: lost, 2: waiting})
            return lost_call.done()

        wait_until(abort_lost_call)
    assert (is_transient_error(lost_call.exception()), waiting_call.exception()) == (True, None)
    waiting.invalidate()
