"""A committed write reaches a queue outside the app's database, whatever happens to its send."""

from io import StringIO

import pytest
from sqlalchemy import func, select, text, update

from jobkit import EnqueueError, SchemaError, StoreError, perform_all_later
from jobkit.adapters.outbox import OutboxAdapter, get_outbox_backlog
from jobkit.adapters.outbox.producer import PRODUCER_LEASE
from jobkit.adapters.outbox.relay import RECEIPT_RETENTION, RELAY_LEASE
from jobkit.adapters.outbox.tables import write_outbox_sql
from jobkit.adapters.solid import OUTBOX_OPERATIONS
from jobkit.admin.schedules import list_schedules
from jobkit.store import schema
from jobkit.store.outbox import MAX_PART_LENGTH, OutboxTable
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EventJob
from tests.support.manual_worker import ManualWorker
from tests.support.servers import Postgres
from tests.support.waiting import wait_until

SEPARATE_QUEUE = {"JOBKIT_DATABASE_URI": "sqlite:///queue.sqlite3"}


class ProcessDeath(BaseException):
    pass


def raise_process_death(*_):
    raise ProcessDeath


@pytest.fixture
def commit_and_die(monkeypatch):
    """Commits a row, as a process that dies before its send does."""

    def commit(environment):
        with monkeypatch.context() as patches:
            patches.setattr(environment.app_state.adapter, "deliver", raise_process_death)
            with pytest.raises(ProcessDeath):
                db.session.commit()
        db.session.close()

    return commit


def start_write():
    db.session.add(Account())


def get_backlog(environment):
    environment.app_state.adapter.flush_outbox()
    return get_outbox_backlog(environment.app_state)


@pytest.mark.parametrize("database", ["sqlite", "postgresql", "mariadb"])
def test_relay_applies_each_kind_of_write_once(
    make_environment, commit_and_die, monkeypatch, database
):
    environment = make_environment(database, JOBKIT_KEEP_FINISHED_FOR=0, **SEPARATE_QUEUE)
    app_state, worker = environment.app_state, ManualWorker(environment)
    stored_job = EventJob.perform_later("cancelled")
    kit.schedule("old", EventJob(), "every day at 4am")
    start_write()
    EventJob.perform_later("single")
    large_keys = ["😀" * (MAX_PART_LENGTH // 8)] * 10
    kit.batch(map(EventJob, large_keys), on_success=EventJob("callback"))
    kit.cancel(stored_job.job_id)
    assert kit.cancel(EventJob.perform_later("cancelled").job_id) == "cancelled"
    kit.schedule("new", EventJob(), "every day at 4am")
    kit.unschedule("old")
    commit_and_die(environment)
    assert get_backlog(environment)[:2] == (1, 12)
    assert app_state.adapter.relay_outbox() == 0  # The producer may still send it.

    app_state.clock_offset += PRODUCER_LEASE
    assert get_backlog(environment).oldest_age >= PRODUCER_LEASE
    with monkeypatch.context() as patches:
        patches.setattr(OutboxTable, "delete_entries", raise_process_death)
        with pytest.raises(ProcessDeath):
            app_state.adapter.relay_outbox()
    worker.perform_due()
    assert app_state.adapter.relay_outbox() == 1
    worker.perform_due()
    assert environment.get_event_keys() == ["single", *large_keys, "callback"]
    assert [schedule.name for schedule in list_schedules(app_state)] == ["new"]
    assert get_backlog(environment) == (0, 0, None)


def test_flush_deletes_the_entries_of_an_unfinished_flush(make_environment, monkeypatch):
    environment = make_environment(**SEPARATE_QUEUE)
    backlogs = []

    def flush_concurrently(*_):
        patches.undo()
        backlogs.append(get_backlog(environment))

    with monkeypatch.context() as patches:
        patches.setattr(OutboxTable, "delete_entries", flush_concurrently)
        start_write()
        EventJob.perform_later()
        db.session.commit()
    assert backlogs == [(0, 0, None)]


def test_stored_operation_names():
    assert {"add_batch_members", "cancel_job", "save_schedule", "delete_schedules"} <= {
        *OUTBOX_OPERATIONS
    }


@pytest.mark.parametrize("is_in_transaction", [False, True])
def test_cancel_does_not_overtake_its_job(make_environment, commit_and_die, is_in_transaction):
    environment = make_environment(**SEPARATE_QUEUE)
    start_write()
    job = EventJob.perform_later()
    commit_and_die(environment)
    if is_in_transaction:
        start_write()
    kit.cancel(job.job_id)
    db.session.commit()
    assert kit.find(job.job_id).state == "cancelled"


def test_commit_succeeds_while_the_queue_is_down_and_a_worker_relays(make_environment, caplog):
    with Postgres(durable=True) as server:
        environment = make_environment(JOBKIT_DATABASE_URI=server.create_database())
        server.stop()
        start_write()
        job = EventJob.perform_later("relayed")
        db.session.commit()
        assert job.successfully_enqueued
        assert "remain in the outbox" in caplog.text
        server.start()
        db.session.execute(update(schema.outbox).values(leased_until=0))
        db.session.commit()
        environment.start_worker()
        environment.wait_for_event("ran", "relayed")


def test_receipt_is_kept_until_no_entry_can_need_it(make_environment):
    app_state = make_environment(**SEPARATE_QUEUE).app_state
    start_write()
    EventJob.perform_later()
    db.session.commit()
    receipt_counts = []
    for app_state.clock_offset in (RECEIPT_RETENTION - 60, RECEIPT_RETENTION + 60):
        kit.close()
        app_state.adapter.relay_outbox()
        with app_state.adapter.store.connect() as connection:
            receipt_counts += connection.scalars(select(func.count(schema.outbox_receipts.c[0])))
    assert receipt_counts == [1, 0]


def test_missing_table_fails_the_commit_until_db_upgrade(make_environment):
    environment = make_environment(**SEPARATE_QUEUE)
    schema.outbox.drop(db.engine)
    start_write()
    job = EventJob.perform_later()
    with pytest.raises(SchemaError, match="jobkit db upgrade"):
        db.session.commit()
    assert not job.successfully_enqueued
    db.session.rollback()
    environment.run_cli("db", "upgrade")
    start_write()
    job = EventJob.perform_later()
    db.session.commit()
    assert kit.find(job.job_id)


def test_upgrade_sql_shows_the_table_for_the_apps_database(make_environment):
    app_state, output = make_environment(**SEPARATE_QUEUE).app_state, StringIO()
    write_outbox_sql(app_state, app_state.adapter.engine, output)
    heading, *lines = output.getvalue().strip().splitlines()
    assert heading.endswith("app.sqlite3:")
    schema.outbox.drop(db.engine)
    db.session.execute(text("\n".join(line.removeprefix("-- ") for line in lines)))
    assert db.session.execute(select(schema.outbox)).all() == []


class ListAdapter(OutboxAdapter):
    """Like a broker, it cannot recognize a redelivery."""

    name = "list"

    def __init__(self):
        self.arguments, self.rejected = [], set()

    def enqueue(self, payloads):
        if any(key in payload.arguments for key in self.rejected for payload in payloads):
            raise EnqueueError("The broker rejected it.")
        self.arguments += [payload.arguments for payload in payloads]


class TestBroker:
    @pytest.fixture
    def environment(self, make_environment):
        return make_environment(JOBKIT_QUEUE_ADAPTER=ListAdapter())

    @pytest.fixture
    def adapter(self, environment):
        return environment.app_state.adapter

    def test_sent_entries_are_deleted_without_another_commit(self, environment, adapter):
        for _ in range(5):
            start_write()
            EventJob.perform_later()
            db.session.commit()
        assert len(adapter.arguments) == 5
        wait_until(lambda: get_outbox_backlog(environment.app_state).entry_count == 0)

    def test_rejected_entry_does_not_block_newer_ones(self, environment, adapter, commit_and_die):
        for key in ("rejected", "accepted"):
            start_write()
            EventJob.perform_later(key)
            commit_and_die(environment)
        adapter.rejected.add("rejected")
        environment.app_state.clock_offset += PRODUCER_LEASE
        with pytest.raises(StoreError, match="rejected it"):
            adapter.relay_outbox()
        assert adapter.relay_outbox() == 1
        adapter.rejected.clear()
        assert [adapter.relay_outbox() for _ in range(2)] == [0, 1]
        assert len(adapter.arguments) == 2

    def test_entry_of_a_dead_relay_is_sent_after_its_lease(
        self, environment, adapter, commit_and_die
    ):
        start_write()
        EventJob.perform_later()
        commit_and_die(environment)
        lease = {"lease_id": "dead", "leased_until": environment.app_state.now() + RELAY_LEASE}
        db.session.execute(update(schema.outbox).values(lease))
        db.session.commit()
        assert adapter.relay_outbox(drain=True) == 0
        environment.app_state.clock_offset += RELAY_LEASE
        assert adapter.relay_outbox() == 1

    def test_slow_producer_and_relay_send_each_job_once(self, environment, adapter, monkeypatch):
        def deliver_slowly(*arguments):
            monkeypatch.undo()
            adapter.deliver(*arguments)
            monkeypatch.setattr(adapter, "flush_outbox", lambda: None)
            with db.engine.begin() as connection:
                connection.execute(schema.outbox.delete().filter_by(entry_id=arguments[0]))
            environment.app_state.clock_offset += PRODUCER_LEASE
            assert adapter.relay_outbox() == 2

        monkeypatch.setattr(adapter, "deliver", deliver_slowly)
        start_write()
        perform_all_later(EventJob(number) for number in range(1600))
        db.session.commit()
        assert len(adapter.arguments) == len(set(adapter.arguments)) == 1600
