import pytest
from sqlalchemy import func, select, text

from jobkit import Job, StoreError, UnsupportedFeature, before_enqueue
from jobkit.core.execution.executor import execute
from jobkit.runtime.stored_run import StoredRun
from jobkit.runtime.supervisor.heartbeat import HeartbeatMonitor
from jobkit.store import processes
from tests.sample import Account, Item, db, kit
from tests.sample.jobs.checkpointed import TransactionalJob, TransferJob
from tests.support.manual_worker import ManualWorker


def count_items():
    db.session.rollback()
    return db.session.scalar(select(func.count(Item.id)))


def get_balances():
    db.session.rollback()
    return db.session.scalars(select(Account.balance).order_by(Account.id)).all()


@pytest.fixture
def transfer(database_environment):
    db.session.add_all([Account(id=1), Account(id=2)])
    db.session.commit()
    return TransferJob.perform_later(1, 2, 10)


def declare_dead(manual_worker):
    processes.delete_processes(manual_worker.store, [manual_worker.id])
    HeartbeatMonitor(manual_worker.adapter.runtime_context, processes.ProcessDetails(), dict).tick()


@pytest.mark.parametrize("then", ["return", "savepoint"])
def test_writes_and_enqueued_jobs_commit_with_job_completion(database_environment, then):
    job = TransactionalJob.perform_later(then)
    ManualWorker(database_environment).perform_due()
    record = kit.find(job.job_id)
    assert (record.state, record.executions, record.result) == ("finished", 1, "done")
    assert (count_items(), database_environment.get_event_keys()) == (1, ["follow-up"])


@pytest.mark.parametrize(
    ("then", "error"),
    [
        ("raise", "ValueError"),
        ("commit", "TransactionError"),
        ("rollback", "TransactionError"),
        ("close", "TransactionError"),
    ],
)
def test_error_or_ending_the_transaction_rolls_back_everything(database_environment, then, error):
    job = TransactionalJob.perform_later(then)
    ManualWorker(database_environment).perform_due()
    assert kit.find(job.job_id).errors[0].error_class.endswith(error)
    assert (count_items(), database_environment.get_event_keys()) == (0, [])


def test_crash_right_after_its_commit_does_not_repeat_it(database_environment, transfer):
    crashed = ManualWorker(database_environment)
    execute(crashed.claim()[0], StoredRun(crashed.adapter.runtime_context, crashed.id))
    declare_dead(crashed)
    ManualWorker(database_environment).perform_due()
    record = kit.find(transfer.job_id)
    assert (get_balances(), record.state, record.executions) == ([-10, 10], "finished", 1)


def test_worker_declared_dead_commits_nothing(database_environment, transfer):
    frozen = ManualWorker(database_environment)
    (payload,) = frozen.claim()
    declare_dead(frozen)
    ManualWorker(database_environment).perform_due()
    frozen.perform(payload)
    assert (len(database_environment.get_events("ran")), get_balances()) == (2, [-10, 10])


@pytest.mark.parametrize(
    "config",
    [{"JOBKIT_QUEUE_ADAPTER": "async"}, {"JOBKIT_DATABASE_URI": "sqlite:///queue.sqlite3"}],
)
def test_transactional_job_requires_queue_in_app_database(make_environment, config):
    make_environment(**config)
    with pytest.raises(UnsupportedFeature, match=r"TransactionalJob needs transactional"):
        TransactionalJob.perform_later("return")


def test_in_memory_adapter_commits_on_success(make_environment):
    environment = make_environment(JOBKIT_QUEUE_ADAPTER="test")
    TransactionalJob.perform_later("return")
    environment.app_state.adapter.perform_due()
    assert count_items() == 1


def test_transactional_job_cannot_have_steps(environment):
    class SteppingJob(Job):
        transactional = True

        def perform(self):
            self.step(lambda: None)

    job = SteppingJob.perform_later()
    ManualWorker(environment).perform_due()
    assert "cannot have steps" in kit.find(job.job_id).errors[0].message


def test_write_inside_select_is_fenced(make_environment):
    environment = make_environment("postgresql")
    function = "CREATE FUNCTION add() RETURNS void AS 'INSERT INTO item VALUES (1, 1)' LANGUAGE sql"
    db.session.execute(text(function))
    db.session.add(account := Account())
    db.session.commit()

    class HiddenWriteJob(Job):
        transactional = True

        def perform(self, account):
            db.session.execute(text("SELECT add()"))

    HiddenWriteJob.perform_later(account)
    frozen = ManualWorker(environment)
    (payload,) = frozen.claim()
    declare_dead(frozen)
    frozen.perform(payload)
    assert count_items() == 0


def test_concurrent_cancel_rolls_back_transactional_job(server_environment):
    job, manual_worker = TransactionalJob.perform_later("return"), ManualWorker(server_environment)
    (payload,) = manual_worker.claim()
    db.session.add(Account())
    assert kit.cancel(job.job_id) == "requested"
    outcome = execute(payload, StoredRun(manual_worker.adapter.runtime_context, manual_worker.id))
    db.session.commit()
    manual_worker.record_outcome(payload, outcome)
    assert (kit.find(job.job_id).state, count_items()) == ("cancelled", 0)


def test_transient_error_is_retried_without_rule_or_enqueue_callbacks(environment):
    class TransientErrorJob(Job):
        transactional = True

        @before_enqueue(when=lambda job: job.executions)
        def raise_store_error(self):
            raise StoreError("still unavailable")

        def perform(self):
            if self.executions == 1:
                raise StoreError("unavailable")

    job, manual_worker = TransientErrorJob.perform_later(), ManualWorker(environment)
    manual_worker.perform_due()
    manual_worker.advance_clock(1)
    assert kit.find(job.job_id).state == "finished"
