"""An enqueue commits or rolls back with the app's writes, on every adapter and database."""

from contextlib import suppress

import pytest
from flask import abort, g
from sqlalchemy import event, exc, insert, inspect, select, text

from jobkit import Adapter, EnqueueError, Job, UncommittedJobs, perform_all_later, signals
from tests.sample import Account, Item, db, kit, record_event
from tests.sample.jobs.basic import EventJob
from tests.support.manual_worker import ManualWorker

CONFIGURATIONS = {
    "sqlite": ("sqlite", {}),
    "postgresql": ("postgresql", {}),
    "mariadb": ("mariadb", {}),
    "psycopg2": ("psycopg2", {}),
    "separate": ("sqlite", {"JOBKIT_DATABASE_URI": "sqlite:///queue.sqlite3"}),
    "inline": ("postgresql", {"JOBKIT_QUEUE_ADAPTER": "inline"}),
    "async": ("mariadb", {"JOBKIT_QUEUE_ADAPTER": "async"}),
    "test": ("sqlite", {"TESTING": True}),
}


@pytest.fixture(scope="module")
def databases(request):
    """One database on each server for the whole module, since creating one is slow."""
    urls = {}

    def get_url(name):
        if name == "psycopg2":
            return get_url("postgresql").replace("+psycopg:", "+psycopg2:")
        if name != "sqlite" and name not in urls:
            urls[name] = request.getfixturevalue(name).create_database()
        return urls.get(name, name)

    return get_url


@pytest.fixture
def environment(request, make_environment, databases):
    database, config = CONFIGURATIONS[getattr(request, "param", "sqlite")]
    yield make_environment(databases(database), **config)
    db.session.rollback()
    kit.close()
    with db.engine.begin() as connection:
        for table in set(inspect(connection).get_table_names()) - {"jobkit_version"}:
            connection.exec_driver_sql(f"DELETE FROM {table}")


def parametrize_environment(*names):
    return pytest.mark.parametrize("environment", names or CONFIGURATIONS, indirect=True)


def run_and_get_keys(environment):
    """Run the due jobs, and return the sorted keys of all jobs that have run."""
    if environment.app_state.adapter.name == "async":
        kit.close()
    elif environment.app_state.adapter.name != "inline":
        ManualWorker(environment).perform_due()
    return sorted(environment.get_event_keys())


def flush_new_account():
    db.session.add(account := Account())
    db.session.flush()
    return account


class ReadJob(Job):
    def perform(self, account):
        record_event("ran", account.name)


@parametrize_environment()
class TestAllConfigurations:
    def test_job_is_sent_immediately_from_read_only_transaction(self, environment):
        db.session.scalars(select(Account)).all()
        EventJob.perform_later("sent")
        assert run_and_get_keys(environment) == ["sent"]

    def test_job_starts_only_after_the_commit_and_finds_its_row(self, environment):
        db.session.add(account := Account(name="new"))
        ReadJob.perform_later(account)
        if "records" in environment.app_state.adapter.features:
            assert kit.query() == []
        assert environment.get_event_keys() == []
        db.session.commit()
        assert run_and_get_keys(environment) == ["new"]

    def test_rolled_back_job_does_not_run_against_reused_primary_key(self, environment):
        db.session.add(account := Account(id=1, name="first"))
        ReadJob.perform_later(account)
        perform_all_later(EventJob("bulk") for _ in range(3))
        db.session.rollback()
        db.session.add(Account(id=1, name="second"))
        db.session.commit()
        assert run_and_get_keys(environment) == []

    def test_jobs_of_rolled_back_savepoint_are_dropped(self, environment):
        with db.session.begin_nested():
            EventJob.perform_later("released")
        with suppress(KeyError), db.session.begin_nested():
            with db.session.begin_nested():
                EventJob.perform_later("released into one that rolls back")
            raise KeyError
        db.session.begin_nested()
        EventJob.perform_later("left open")
        assert environment.get_event_keys() == []
        db.session.commit()
        assert run_and_get_keys(environment) == ["left open", "released"]

    def test_savepoint_release_does_not_send_jobs(self, environment):
        with db.session.begin_nested():
            flush_new_account()
            EventJob.perform_later()
        db.session.rollback()
        assert run_and_get_keys(environment) == []
        assert db.session.scalars(select(Account)).all() == []

    def test_failed_flush_drops_the_jobs_before_it_but_not_those_after(self, environment):
        flush_new_account()
        EventJob.perform_later("before")
        db.session.add(Item(number=None))
        with pytest.raises(exc.DBAPIError):
            db.session.commit()
        EventJob.perform_later("about the failure")
        db.session.rollback()
        assert run_and_get_keys(environment) == ["about the failure"]

    def test_immediately_survives_rollback(self, environment):
        flush_new_account()
        EventJob.set(immediately=True).perform_later("alone")
        perform_all_later([EventJob("dropped"), EventJob.set(immediately=True).build("in bulk")])
        db.session.rollback()
        assert run_and_get_keys(environment) == ["alone", "in bulk"]


@parametrize_environment("postgresql", "mariadb", "async")
def test_running_worker_skips_uncommitted_job(environment):
    environment.configure(JOBKIT_RUN_WORKER=True)
    environment.app.test_client().get("/")
    db.session.add(account := Account(name="new"))
    ReadJob.perform_later(account)
    EventJob.set(immediately=True, priority=1).perform_later("behind it")
    environment.wait_for_event("ran")
    assert environment.get_event_keys() == ["behind it"]
    db.session.commit()
    environment.wait_for_event("ran", "new")


WRITE_OPERATIONS = {
    "a new record": lambda account: db.session.add(Account()),
    "a change": lambda account: setattr(account, "balance", 5),
    "a delete": db.session.delete,
    "a core insert": lambda _: db.session.execute(insert(Item).values(number=1)),
    "text": lambda _: db.session.execute(text("/* why */ UPDATE account SET balance = 1")),
    "the connection": lambda _: db.session.connection().exec_driver_sql("DELETE FROM item"),
    "bulk mappings": lambda _: db.session.bulk_insert_mappings(Item, [{"number": 1}]),
    "a write in a CTE": lambda _: db.session.execute(
        text("WITH gone AS (DELETE FROM item RETURNING id) SELECT * FROM gone")
    ),
    "a row lock": lambda account: db.session.refresh(account, with_for_update=True),
    "begin()": lambda _: (db.session.rollback(), db.session.begin()),
}


@parametrize_environment("postgresql")
@pytest.mark.parametrize("begin_write", WRITE_OPERATIONS)
def test_every_kind_of_write_binds_job_to_transaction(environment, begin_write):
    account = flush_new_account()
    db.session.commit()
    WRITE_OPERATIONS[begin_write](account)
    EventJob.perform_later()
    db.session.rollback()
    assert run_and_get_keys(environment) == []


def test_assigning_unchanged_value_is_not_a_write(environment):
    account = flush_new_account()
    db.session.commit()
    account.balance = account.balance
    EventJob.perform_later("sent")
    db.session.close()
    assert run_and_get_keys(environment) == ["sent"]


@parametrize_environment("postgresql")
def test_write_in_autocommit_mode_does_not_defer_job(environment):
    db.session.connection(execution_options={"isolation_level": "AUTOCOMMIT"})
    db.session.execute(insert(Item).values(number=1))
    EventJob.perform_later("sent")
    db.session.close()
    assert run_and_get_keys(environment) == ["sent"]


@parametrize_environment("sqlite", "postgresql", "test")
class TestSessionEvents:
    @pytest.fixture
    def enqueue_from(self):
        """Return a function that makes one occurrence of a session event enqueue a job."""
        registrations = []

        def listen(name, skip=0):
            target = Account if name == "after_insert" else db.session
            should_enqueue = [False] * skip + [True]

            def listener(*_):
                if should_enqueue and should_enqueue.pop(0):
                    EventJob.perform_later(name)

            event.listen(target, name, listener)
            registrations.append((target, name, listener))

        yield listen
        for registration in registrations:
            event.remove(*registration)

    FLUSH = ("after_flush", "after_flush_postexec", "after_insert", "before_flush")

    def test_job_from_any_event_of_a_commit_runs(self, environment, enqueue_from):
        names = [*self.FLUSH, "before_commit", "after_commit"]
        for name in names:
            enqueue_from(name)
        enqueue_from("after_transaction_end", skip=1)  # The first is the flush's own.
        db.session.add(Account())
        db.session.commit()
        assert not db.session().in_transaction()
        assert run_and_get_keys(environment) == sorted([*names, "after_transaction_end"])

    def test_job_from_a_flush_is_rolled_back_with_it(self, environment, enqueue_from):
        for name in (*self.FLUSH, "after_rollback"):
            enqueue_from(name)
        flush_new_account()
        db.session.rollback()
        assert run_and_get_keys(environment) == ["after_rollback"]

    @pytest.mark.parametrize("end_action", ["commit", "rollback"])
    def test_job_from_the_end_of_a_savepoint_follows_the_outer_transaction(
        self, environment, enqueue_from, end_action
    ):
        flush_new_account()
        for name in ("commit", "rollback"):
            enqueue_from(f"after_{name}")
            getattr(db.session.begin_nested(), name)()
        getattr(db.session, end_action)()
        assert run_and_get_keys(environment) == (
            ["after_commit", "after_rollback"] if end_action == "commit" else []
        )


def test_record_can_be_passed_from_after_insert_listener(environment):
    def listener(_mapper, _connection, account):
        ReadJob.perform_later(account)

    event.listen(Account, "after_insert", listener)
    try:
        db.session.add(Account(name="new"))
        db.session.commit()
    finally:
        event.remove(Account, "after_insert", listener)
    assert run_and_get_keys(environment) == ["new"]


@parametrize_environment("postgresql", "psycopg2", "inline")
class TestCommitsThatFail:
    def test_deferred_constraint_drops_the_job(self, environment):
        db.session.execute(text("CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)"))
        db.session.execute(text("INSERT INTO late VALUES (1), (1)"))
        EventJob.perform_later()
        with pytest.raises(exc.IntegrityError):
            db.session.commit()
        db.session.rollback()
        assert run_and_get_keys(environment) == []

    def test_commit_that_silently_rolls_back_drops_the_job(self, environment):
        flush_new_account()
        EventJob.perform_later()
        with suppress(exc.DataError):
            db.session.execute(text("SELECT 1 / 0"))
        db.session.commit()
        assert run_and_get_keys(environment) == []


@parametrize_environment("async")
def test_swallowed_deadlock_error_on_mariadb_drops_the_jobs_before_it(environment):
    flush_new_account()
    EventJob.perform_later("undone")
    with pytest.raises(exc.OperationalError):
        db.session.execute(text("SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213"))
    flush_new_account()
    EventJob.perform_later("redone")
    db.session.commit()
    assert run_and_get_keys(environment) == ["redone"]


def test_swallowed_enqueue_error_makes_the_commit_raise(database_environment):
    EventJob.perform_later()
    with db.engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE jobkit_jobs")
    flush_new_account()
    with pytest.raises(EnqueueError):
        EventJob.perform_later()
    with pytest.raises(EnqueueError, match="Roll it back"):
        db.session.commit()
    db.session.rollback()
    flush_new_account()
    db.session.commit()
    assert len(db.session.scalars(select(Account)).all()) == 1


class UnavailableAdapter(Adapter):
    """A custom adapter, which has no outbox."""

    name = "unavailable"

    def __init__(self, failure_count):
        self.errors, self.job_ids = [EnqueueError("It is down.")] * failure_count, []

    def enqueue(self, payloads):
        if self.errors:
            raise self.errors.pop()
        self.job_ids += [payload.job_id for payload in payloads]


class TestSendingWithoutOutbox:
    @pytest.fixture(autouse=True)
    def sleep_delays(self, monkeypatch):
        delays = []
        monkeypatch.setattr("jobkit.core.enqueue.queue_write.time.sleep", delays.append)
        return delays

    def test_send_is_retried_after_brief_outage(self, make_environment):
        make_environment(JOBKIT_QUEUE_ADAPTER=(adapter := UnavailableAdapter(2)))
        flush_new_account()
        job = EventJob.perform_later()
        db.session.commit()
        assert adapter.job_ids == [job.job_id]
        assert job.successfully_enqueued

    def test_long_outage_is_logged_and_signalled_with_one_retry_cycle(
        self, make_environment, sleep_delays, caplog
    ):
        make_environment(JOBKIT_QUEUE_ADAPTER=UnavailableAdapter(100))
        flush_new_account()
        jobs, lost = [EventJob.perform_later() for _ in range(5)], []
        with signals.enqueue_failed.connected_to(lambda _, payloads, **__: lost.extend(payloads)):
            db.session.commit()
        assert [payload.job_id for payload in lost] == [job.job_id for job in jobs]
        assert not any(job.successfully_enqueued for job in jobs)
        assert caplog.text.count("Failed enqueuing EventJob to Unavailable(default)") == 5
        assert sum(sleep_delays) < 2


@parametrize_environment("inline")
def test_inline_jobs_error_is_neither_raised_from_the_commit_nor_a_failed_send(environment, caplog):
    class EnqueueErrorJob(Job):
        def perform(self):
            record_event("ran", "first")
            raise EnqueueError("Some other queue is down.")

    flush_new_account()
    EnqueueErrorJob.perform_later()
    EventJob.perform_later("second")
    db.session.commit()
    assert environment.get_event_keys() == ["first", "second"]
    assert [record.event for record in caplog.records] == ["performed"]


class NoCommitJob(Job):
    def perform(self, close):
        flush_new_account()
        EventJob.perform_later()
        if close:
            db.session.close()


class TestUncommittedJobs:
    @pytest.fixture
    def send_request(self, environment):
        @environment.app.get("/<end_action>")
        def view(end_action):
            if end_action == "savepoint":
                db.session.begin_nested()
            flush_new_account()
            EventJob.perform_later()
            if end_action == "abort":
                abort(409)
            if end_action == "error":
                raise KeyError
            if end_action in ("commit", "rollback"):
                getattr(db.session, end_action)()
            return ""

        def send_request(end_action):
            with environment.app.app_context():
                return environment.app.test_client().get(f"/{end_action}")

        return send_request

    @pytest.mark.parametrize("end_action", ["nothing", "savepoint"])
    def test_uncommitted_jobs_are_logged_as_error(
        self, environment, send_request, caplog, end_action
    ):
        assert send_request(end_action).status_code == 200
        (record,) = caplog.records
        assert record.levelname == "ERROR"
        assert "EventJob will not take effect" in record.message
        assert run_and_get_keys(environment) == []

    @pytest.mark.parametrize("end_action", ["commit", "rollback", "abort", "error"])
    def test_commit_rollback_or_request_error_is_not_reported(
        self, send_request, caplog, end_action
    ):
        send_request(end_action)
        assert "will not take effect" not in caplog.text

    @parametrize_environment("test")
    def test_uncommitted_jobs_raise_in_testing_mode(self, send_request):
        with pytest.raises(UncommittedJobs, match="EventJob"):
            send_request("nothing")

    @pytest.mark.parametrize("close", [False, True])
    def test_uncommitted_jobs_fail_the_enqueuing_job(self, environment, close):
        job = NoCommitJob.perform_later(close)
        assert run_and_get_keys(environment) == []
        assert kit.find(job.job_id).errors[0].error_class.endswith("UncommittedJobs")


class FailedFlushJob(Job):
    def perform(self):
        g.x = 1
        db.session.add(Item(number=None))
        db.session.flush()


class ContextCheckingJob(Job):
    def perform(self):
        flush_new_account()
        db.session.commit()
        record_event("ran", "x" in g)


@parametrize_environment("sqlite", "postgresql", "mariadb")
def test_failed_job_leaks_no_state_to_next_job_on_its_thread(environment):
    perform_all_later([FailedFlushJob(), ContextCheckingJob()])
    assert run_and_get_keys(environment) == [False]
    assert [record.state for record in kit.query()] == ["failed", "finished"]


@parametrize_environment("inline")
@pytest.mark.parametrize("call", ["perform_later", "perform_now"])
def test_inline_job_leaves_callers_objects_attached(environment, call):
    account = flush_new_account()
    db.session.commit()
    g.account = account
    getattr(ReadJob, call)(account)
    assert account in db.session
    assert g.account.balance == 0


def test_perform_now_commits_nothing(environment):
    NoCommitJob.perform_now(False)
    db.session.rollback()
    assert (db.session.scalars(select(Account)).all(), run_and_get_keys(environment)) == ([], [])
