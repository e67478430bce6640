"""Random sequences of session calls and enqueues keep exactly the jobs that a model keeps."""

import os
from dataclasses import dataclass, field
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, exc, insert, select

from jobkit import perform_all_later
from jobkit.adapters.outbox import get_outbox_backlog
from tests.sample import Item, db, kit
from tests.sample.jobs.basic import EventJob
from tests.support.manual_worker import ManualWorker
from tests.support.servers import Redis
from tests.support.sqlite_modes import SQLITE_MODES, open_environment

EXAMPLE_COUNT = int(os.environ.get("MODEL_EXAMPLE_COUNT", "25"))

_session_calls = st.sampled_from(
    [
        *("add", "flush", "execute", "read", "fail_flush", "commit", "rollback"),
        *("begin_savepoint", "begin_savepoint", "release_savepoint", "roll_back_savepoint"),
    ]
)
_enqueues = st.sampled_from(["enqueue", "enqueue", "enqueue_batch", "enqueue_immediately"])
# A list is the generator of a bulk enqueue, which yields a job at each None.
_bulk_enqueues = st.lists(st.none() | _session_calls | st.just("enqueue"), min_size=2, max_size=8)
_programs = st.lists(
    st.one_of(_session_calls, _session_calls.map(str), _enqueues, _bulk_enqueues),
    min_size=6,
    max_size=20,
)


@dataclass
class Scope:
    rows: set = field(default_factory=set)
    jobs: set = field(default_factory=set)
    is_explicit: bool = False


class Model:
    """The documented rules."""

    def __init__(self, is_request):
        self.is_request = is_request
        self.saved, self.scopes = Scope(), [Scope()]
        self.deferred, self.deferred_before_savepoint = set(), set()

    def has_writes(self):
        return len(self.scopes) > 1 or self.scopes[0] != Scope()

    def enqueue(self, key):
        if self.has_writes():
            self.scopes[-1].jobs.add(key)
        else:
            (self.deferred if self.is_request else self.saved.jobs).add(key)

    def release_savepoint(self):
        scope = self.scopes.pop()
        parent = self.scopes[-1] if self.scopes else self.saved
        parent.rows |= scope.rows
        parent.jobs |= scope.jobs

    def roll_back_savepoint(self):
        self.scopes.pop()
        self.deferred_before_savepoint |= self.deferred

    def commit(self):
        while self.scopes:
            self.release_savepoint()
        self.scopes = [Scope()]
        self.send_deferred()

    def rollback(self):
        while len(self.scopes) > 1:
            self.roll_back_savepoint()
        self.deferred -= self.deferred if self.has_writes() else self.deferred_before_savepoint
        self.scopes = [Scope()]

    def send_deferred(self):
        self.saved.jobs |= self.deferred
        self.deferred = set()


class Machine:
    """Applies each call to the real session and to the model."""

    def __init__(self, keys, is_request, has_batches):
        self.keys, self.model, self.has_batches = keys, Model(is_request), has_batches
        self.savepoints, self.jobs = [], {}

    def run_program(self, program):
        for call in program:
            if isinstance(call, list):
                perform_all_later(self.generate_jobs(call))
            else:
                getattr(self, call)()
        if not self.model.has_writes():
            self.model.send_deferred()
        return ""

    def generate_jobs(self, calls):
        for call in calls:
            if call is None:
                yield self.build_job()
            else:
                getattr(self, call)()

    def build_job(self):
        self.model.enqueue(key := next(self.keys))
        return self.jobs.setdefault(key, EventJob(key))

    def enqueue(self):
        self.build_job().enqueue()

    def enqueue_batch(self):
        (kit.batch if self.has_batches else perform_all_later)([self.build_job(), self.build_job()])

    def enqueue_immediately(self):
        self.model.saved.jobs.add(key := next(self.keys))
        self.jobs[key] = EventJob.set(immediately=True).perform_later(key)

    def record_row(self):
        self.model.scopes[-1].rows.add(number := next(self.keys))
        return number

    def add(self):
        db.session.add(Item(number=self.record_row()))

    def flush(self):
        self.add()
        db.session.flush()

    def execute(self):
        db.session.execute(insert(Item).values(number=self.record_row()))

    def read(self):
        db.session.scalars(select(Item)).all()

    def fail_flush(self):
        self.record_row()
        db.session.add(Item(number=None))
        with pytest.raises(exc.DBAPIError):
            db.session.flush()
        self.roll_back_savepoint() if self.savepoints else self.rollback()

    def begin_savepoint(self):
        # Outside a transaction, SQLAlchemy's `begin_nested` calls `begin` first.
        self.model.scopes[0].is_explicit |= not db.session().in_transaction()
        self.savepoints.append(db.session.begin_nested())
        self.model.scopes.append(Scope())

    def release_savepoint(self):
        if self.savepoints:
            self.savepoints.pop().commit()
            self.model.release_savepoint()

    def roll_back_savepoint(self):
        if self.savepoints:
            self.savepoints.pop().rollback()
            self.model.roll_back_savepoint()

    def commit(self):
        db.session.commit()
        self.savepoints.clear()
        self.model.commit()

    def rollback(self):
        db.session.rollback()
        self.savepoints.clear()
        self.model.rollback()


@pytest.fixture
def broker_url():
    with Redis(durable=False) as server:
        yield server.url


@pytest.mark.parametrize("queue", ["shared", "separate", "broker"])
@pytest.mark.parametrize("database", [*SQLITE_MODES, "postgresql", "mariadb"])
def test_jobs_that_run_are_those_that_the_model_keeps(request, make_environment, database, queue):
    config = {}
    if queue == "broker":
        url = request.getfixturevalue("broker_url")
        config = {"JOBKIT_QUEUE_ADAPTER": "celery", "JOBKIT_BROKER_URL": url}
    elif queue == "separate":
        server = database not in SQLITE_MODES and request.getfixturevalue(database)
        url = server.create_database() if server else "sqlite:///queue.sqlite3"
        config = {"JOBKIT_DATABASE_URI": url}
    environment = open_environment(make_environment, database, **config)
    app, keys, expected_keys, views = environment.app, count(), [], []
    app.add_url_rule("/", "run", lambda: views.pop()())
    app.config["PROPAGATE_EXCEPTIONS"] = True
    worker = None if queue == "broker" else ManualWorker(environment)

    @settings(max_examples=EXAMPLE_COUNT)
    @given(program=_programs, is_request=st.booleans())
    def check_program(program, is_request):
        machine = Machine(keys, is_request, has_batches=worker is not None)
        with app.app_context():
            views.append(lambda: machine.run_program(program))
            app.test_client().get("/") if is_request else views.pop()()
        saved = machine.model.saved
        rows = set(db.session.scalars(select(Item.number)))
        db.session.execute(delete(Item))
        db.session.commit()
        expected_keys.extend(saved.jobs)
        if worker:
            worker.perform_due()
            assert machine.jobs.keys() & set(environment.get_event_keys()) == saved.jobs
        assert rows == saved.rows
        assert {key for key, job in machine.jobs.items() if job.successfully_enqueued} == saved.jobs

    check_program()
    environment.app_state.adapter.flush_outbox()
    assert get_outbox_backlog(environment.app_state).entry_count == 0
    if worker is None:
        environment.drain()
    assert sorted(environment.get_event_keys()) == sorted(expected_keys)
