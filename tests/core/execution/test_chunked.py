"""`@chunked`: a chunk leaves the same rows as its jobs would, one after another."""

from contextlib import contextmanager

import pytest
from flask import g
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import CheckConstraint, ForeignKey, delete, event, func, select, update
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from jobkit import (
    Abort,
    Job,
    RecordNotFound,
    UnsupportedFeature,
    Workflow,
    after_perform,
    around_perform,
    before_perform,
    chunked,
    discard_on,
    perform_all_later,
    register_context,
    retry_on,
    signals,
)
from jobkit.core import contexts
from jobkit.core.execution.chunked import execute_chunk
from jobkit.runtime.stored_run import StoredRun
from tests.core.execution.chunked_jobs import CreditJob, add_accounts
from tests.sample import db, kit, record_event
from tests.sample.jobs.basic import EventJob
from tests.support.manual_worker import ManualWorker, get_job_states


class Base(DeclarativeBase): ...


class Owner(Base):
    __tablename__ = "owner"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    points: Mapped[int] = mapped_column(default=0)


class Wallet(Base):
    __tablename__ = "wallet"
    __table_args__ = (CheckConstraint("cents >= 0"),)
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    cents: Mapped[int]
    owner_id: Mapped[int] = mapped_column(ForeignKey("owner.id"))
    owner: Mapped[Owner] = relationship()
    version: Mapped[int] = mapped_column()
    entries: Mapped[list[Entry]] = relationship(passive_deletes="all")
    __mapper_args__ = {"version_id_col": version}  # noqa: RUF012


class Entry(Base):
    __tablename__ = "entry"
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    wallet_id: Mapped[int | None] = mapped_column(ForeignKey("wallet.id", ondelete="SET NULL"))
    value: Mapped[int]


WALLET_COUNT = 6


@chunked()
@discard_on(RecordNotFound)
class OperationsJob(Job):
    def perform(self, wallet, number, operations):
        session = db.session
        for index, (name, target_id, amount) in enumerate(operations):
            target = wallet if target_id is None else session.get(Wallet, target_id)
            entry = Entry(number=10 * number + index, wallet_id=target.id, value=amount)
            match name:
                case "add":
                    target.cents += amount
                case "expression":
                    target.cents = Wallet.cents + amount
                    session.flush() if index + 1 < len(operations) else None
                case "update":
                    statement = update(Wallet.__table__).where(Wallet.id == amount % WALLET_COUNT)
                    session.connection().execute(statement.values(cents=Wallet.cents + 1))
                case "read":
                    entry.value = target.cents
                case "parent":
                    target.cents += target.owner.points + 1
                case "reward":
                    target.owner.points += 1
                case "count":
                    entry.value = len(target.entries)
                case "sum":
                    entry.value = session.scalar(select(func.sum(Wallet.cents)))
                case "duplicate":
                    entry.number = -1
                case "delete":
                    session.delete(target)
                    return
                case "enqueue":
                    EventJob.set(wait=3600).perform_later(number)
                case "raise":
                    raise KeyError
                case "abort":
                    raise Abort
                case "retry":
                    self.retry_job(wait=3600)
            if name in ("read", "count", "sum", "duplicate", "insert"):
                session.add(entry)


def perform_as_chunk(worker):
    payloads = worker.claim(1000)
    run = StoredRun(worker.adapter.runtime_context, worker.id)
    for payload, outcome in execute_chunk(payloads, run):
        worker.record_outcome(payload, outcome)


def run_scenario(worker, perform, scenario):
    db.session.execute(delete(Entry))
    db.session.execute(delete(Wallet))
    db.session.execute(delete(Owner))
    db.session.add_all(Owner(id=n) for n in range(3))
    wallets = [Wallet(id=n, cents=5, owner_id=n % 3) for n in range(WALLET_COUNT)]
    db.session.add_all(wallets)
    jobs = [OperationsJob(wallets[index], n, ops) for n, (index, ops) in enumerate(scenario)]
    perform_all_later(jobs)
    db.session.commit()
    perform(worker)
    records = [kit.find(job.job_id) for job in jobs]
    scheduled = list(kit.query(state="scheduled"))
    for record in scheduled:
        kit.cancel(record.job_id)
    tables = [
        db.session.execute(select(t).order_by(*t.c)).all() for t in Base.metadata.sorted_tables
    ]
    db.session.close()
    return (
        tables,
        [(r.state, r.executions, [error.error_class for error in r.errors]) for r in records],
        sorted(record.arguments for record in scheduled if record.job_class.endswith("EventJob")),
    )


operation_names = st.sampled_from(
    [
        *["add", "add", "parent", "expression", "read", "insert"] * 2,
        "reward",
        *("update", "count", "sum", "duplicate", "delete", "enqueue", "raise", "abort", "retry"),
    ]
)
wallet_ids = st.integers(0, WALLET_COUNT - 1)
operations = st.tuples(
    operation_names, st.one_of(st.none(), st.none(), wallet_ids), st.integers(-7, 7)
)
scenarios = st.lists(
    st.tuples(wallet_ids, st.lists(operations, min_size=1, max_size=2)), min_size=2, max_size=8
)


@pytest.mark.parametrize(("database", "count"), [("sqlite", 60), ("postgresql", 15)])
def test_chunk_equals_its_jobs_run_in_order(make_environment, database, count):
    worker = ManualWorker(make_environment(database))
    Base.metadata.create_all(db.engine)

    @settings(max_examples=count)
    @given(scenarios)
    def compare(scenario):
        expected = run_scenario(worker, ManualWorker.perform_due, scenario)
        assert run_scenario(worker, perform_as_chunk, scenario) == expected

    compare()


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(
            [(0, [("expression", None, 5)]), (1, [("expression", 0, 5)])], id="expression"
        ),
        pytest.param([(0, [("add", None, -7)]), (1, [("add", 0, 7)])], id="hidden violation"),
        pytest.param([(0, [("add", None, -7)]), (1, [("sum", None, 0)])], id="late violation"),
        pytest.param([(0, [("add", None, 1)]), (1, [("update", None, 0)])], id="no autoflush"),
        pytest.param([(0, [("update", None, 1)]), (1, [("add", None, 1)])], id="stale record"),
        pytest.param([(0, [("delete", 1, 0)]), (1, [("add", None, 1)])], id="deleted record"),
        pytest.param(
            [(0, [("count", 2, 0)]), (1, [("insert", 2, 0)]), (2, [("count", None, 0)])],
            id="stale collection",
        ),
    ],
)
def test_jobs_that_reach_each_others_records(environment, scenario):
    worker = ManualWorker(environment)
    Base.metadata.create_all(db.engine)
    expected = run_scenario(worker, ManualWorker.perform_due, scenario)
    assert run_scenario(worker, perform_as_chunk, scenario) == expected


def test_lazy_loads_of_parents_cause_no_flush(environment):
    worker, statements = ManualWorker(environment), []
    Base.metadata.create_all(db.engine)
    event.listen(db.engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    flush_counts = []

    def perform_and_count_flushes(worker):
        with signals.perform_started.connected_to(lambda *_, **__: flush_counts.append(count())):
            perform_as_chunk(worker)

    def count():
        return sum(sql.startswith("UPDATE wallet") for sql in statements)

    run_scenario(worker, perform_and_count_flushes, [(n, [("parent", None, 0)]) for n in range(6)])
    assert flush_counts == [0] * 6
    assert count() > 0


@chunked()
class RedeemJob(Job):
    def perform(self, wallet):
        wallet.cents += wallet.owner.points


@chunked()
class RewardJob(Job):
    def perform(self, wallet, to_owner):
        if (owner := wallet.owner) and to_owner:
            owner.points += 1
        wallet.cents += 1


def test_parents_of_a_chunk_load_together(environment):
    worker, statements = ManualWorker(environment), []
    Base.metadata.create_all(db.engine)
    wallets = [Wallet(id=n, cents=0, owner=Owner(id=n, points=n)) for n in range(20)]
    db.session.add_all(wallets)
    perform_all_later(map(RedeemJob, wallets))
    db.session.commit()
    event.listen(db.engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    perform_as_chunk(worker)
    assert sum("FROM owner" in sql for sql in statements) == 2
    assert db.session.scalars(select(Wallet.cents).order_by(Wallet.id)).all() == [*range(20)]


@pytest.mark.parametrize("model", [Wallet, Owner])
def test_change_by_another_process_after_the_load_is_kept(database_environment, model):
    worker, engine = ManualWorker(database_environment), db.engine
    Base.metadata.create_all(engine)
    wallets = [Wallet(id=n, cents=0, owner=Owner(id=n, points=0)) for n in range(3)]
    db.session.add_all(wallets)
    perform_all_later(RewardJob(wallet, to_owner=n == 2) for n, wallet in enumerate(wallets))
    db.session.commit()
    column = Wallet.cents if model is Wallet else Owner.points
    start_count = 0

    def change_rows_once(*_, **__):
        nonlocal start_count
        if (start_count := start_count + 1) == 2:
            with engine.begin() as connection:
                connection.execute(update(model).values({column: column + 100}))

    with signals.perform_started.connected_to(change_rows_once):
        perform_as_chunk(worker)
    expected = [101, 101, 101] if model is Wallet else [100, 100, 101]
    assert db.session.scalars(select(column).order_by(model.id)).all() == expected
    assert kit.counts()["finished"] == 3


def test_independent_jobs_share_one_load_one_lock_one_flush_and_one_commit(environment):
    perform_all_later(CreditJob(account, 1) for account in add_accounts(20))
    worker, statements = ManualWorker(environment), []
    event.listen(
        db.engine, "before_cursor_execute", lambda _, __, sql, *___: statements.append(sql)
    )
    event.listen(db.engine, "commit", lambda _: statements.append("COMMIT"))
    perform_as_chunk(worker)
    commands = [sql.split()[0] for sql in statements if "jobkit_" not in sql and "item" not in sql]
    assert commands == ["SELECT", "BEGIN", "SELECT", "UPDATE", "COMMIT"]
    assert kit.counts()["finished"] == 20


@chunked()
@retry_on(KeyError)
class FailingJob(Job):
    keep_result = True

    def perform(self, name):
        record_event("ran", name)
        if name == "bad":
            raise KeyError
        return name


def test_only_the_failing_job_spends_an_attempt(environment):
    perform_all_later(jobs := [FailingJob(name) for name in ("a", "b", "bad", "c", "d")])
    outcomes = []
    with signals.performed.connected_to(lambda _, outcome, **__: outcomes.append(outcome.kind)):
        perform_as_chunk(ManualWorker(environment))
    assert environment.get_event_keys() == ["a", "b", "bad", "a", "b", "c", "d"]
    records = [kit.find(job.job_id) for job in jobs]
    assert [(r.executions, len(r.errors)) for r in records] == [(1, n == 2) for n in range(5)]
    assert [r.result for r in records if r.state == "finished"] == ["a", "b", "c", "d"]
    assert sorted(outcomes) == [*["finished"] * 4, "interrupted", "interrupted", "retry"]


@chunked()
class BulkJob(Job):
    keep_result = True

    @before_perform
    def skip(self):
        if self.args == ("skip",):
            raise Abort

    @around_perform
    def record_result(self):
        record_event("result", (yield))

    @after_perform
    def record_end(self):
        record_event("after", self.args[0])

    def perform(self, name): ...

    @classmethod
    async def perform_chunk(cls, jobs):
        names = [job.args[0] for job in jobs]
        record_event("ran", names)
        if "bad" in names:
            raise KeyError
        for job in jobs:
            if job.args == ("later",):
                job.retry_job(wait=60)
        return [name.upper() for name in names]


def test_perform_chunk_runs_inside_each_jobs_callbacks(environment):
    perform_all_later(jobs := [*map(BulkJob, ["a", "skip", "later", "b"])])
    perform_as_chunk(ManualWorker(environment))
    assert environment.get_event_keys() == [["a", "later", "b"]]
    assert sorted(environment.get_event_keys("result")) == ["A", "B", "LATER"]
    assert sorted(environment.get_event_keys("after")) == ["a", "b", "later"]
    assert get_job_states(*jobs) == ["finished", "finished", "scheduled", "finished"]
    assert kit.find(jobs[3].job_id).result == "B"
    assert BulkJob.perform_now("c") == "C"


def test_error_in_perform_chunk_reaches_only_its_cause(environment):
    perform_all_later(jobs := [*map(BulkJob, ["a", "b", "bad", "c"])])
    perform_as_chunk(ManualWorker(environment))
    assert get_job_states(*jobs) == ["finished", "finished", "failed", "finished"]


def test_each_job_runs_in_its_own_context(environment, monkeypatch):
    @contextmanager
    def restore_user(name):
        previous, g.user = g.get("user"), name
        yield
        g.user = previous

    @chunked()
    class UserJob(Job):
        def perform(self):
            record_event("ran", g.user)

    monkeypatch.setattr(contexts, "_contexts", dict(contexts._contexts))
    register_context("user", lambda: g.user, restore_user, affects_keys=False)
    groups = set()
    for g.user in "abc":
        groups.add(UserJob._chunk_rule.get_group(UserJob, UserJob.perform_later()._payload))
    perform_as_chunk(ManualWorker(environment))
    assert (len(groups), environment.get_event_keys()) == (1, ["a", "b", "c"])


def test_worker_that_lost_a_claim_commits_nothing(database_environment):
    [account], worker = add_accounts(1), ManualWorker(database_environment)
    perform_all_later(CreditJob(account, number) for number in range(3))
    run = StoredRun(worker.adapter.runtime_context, worker.id + 1)
    assert {outcome.kind for _, outcome in execute_chunk(worker.claim(3), run)} == {"abandoned"}
    db.session.rollback()
    assert account.balance == 0


class ParentWorkflow(Workflow):
    def perform(self):
        return self.run_jobs([*map(ChildJob, range(3)), AsyncChildJob()])


@chunked()
class ChildJob(Job):
    def perform(self, number):
        return number * 2


class AsyncChildJob(Job):
    async def perform(self):
        return "async"


def test_results_of_chunked_and_async_children_reach_their_workflow(make_environment):
    make_environment(JOBKIT_QUEUE_ADAPTER="async")
    assert kit.wait_for_result(ParentWorkflow.perform_later(), timeout=30) == [0, 2, 4, "async"]


async def perform_async(self): ...


@pytest.mark.parametrize(
    ("base", "attributes", "message"),
    [
        (Workflow, {}, "a workflow"),
        (Job, {"perform": perform_async}, "an async perform"),
        (Job, {"isolation": "process"}, "isolation"),
        (Job, {"rerun_after_crash": False}, "rerun_after_crash"),
        (Job, {"perform_chunk": lambda self, jobs: None}, "must be a @classmethod"),
    ],
)
def test_unsupported_combination_is_rejected_at_definition(base, attributes, message):
    with pytest.raises(TypeError, match=message):
        chunked()(type("InvalidJob", (base,), attributes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": Job}, "with parentheses"),
        ({"size": 0}, "size must be an int from 1"),
        ({"wait": -1}, "negative"),
        ({"key": "tenant"}, "key must be a function"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chunked(**options)


def test_queue_in_another_database_is_rejected(make_environment):
    make_environment(JOBKIT_DATABASE_URI="sqlite:///queue.sqlite3")
    with pytest.raises(UnsupportedFeature, match=r"@chunked.*in the app's database"):
        FailingJob.perform_later("a")
