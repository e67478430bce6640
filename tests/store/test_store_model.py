"""Drives the store through random operations, and checks its invariants after each."""

from collections import Counter

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import select

from jobkit import debounce, fair_share, limits_concurrency, rate_limit, unique
from jobkit.payload import Flow, Outcome
from jobkit.store import archive, claims, maintenance, schema
from tests.sample import kit
from tests.sample.jobs.basic import EventJob
from tests.sample.jobs.flow_control import (
    DiscardOnConflictJob,
    LimitedTwoPerMinuteJob,
    LimitOneJob,
    LimitThreeJob,
    TwoPerMinuteJob,
    UniqueJob,
    UniqueUntilFinishedJob,
)


@unique()
@rate_limit(2, per=60)
@limits_concurrency()
class AllRulesJob(EventJob):
    pass


@debounce(20, key=lambda key: key)
@fair_share(lambda key: key)
@rate_limit(2, per=60)
class DebouncedJob(EventJob):
    pass


@fair_share(lambda key: key, weight=2)
class FairJob(EventJob):
    pass


CLASSES = [
    DebouncedJob,
    FairJob,
    EventJob,
    LimitOneJob,
    LimitThreeJob,
    DiscardOnConflictJob,
    UniqueJob,
    UniqueUntilFinishedJob,
    TwoPerMinuteJob,
    LimitedTwoPerMinuteJob,
    AllRulesJob,
]
JOBS = st.builds(
    lambda cls, key, **options: cls.set(**options).build(key),
    st.sampled_from(CLASSES),
    st.sampled_from("ab"),
    wait=st.sampled_from([None, None, 30]),
    expires_in=st.sampled_from([None, None, None, 40]),
    queue=st.sampled_from(["one", "two"]),
    priority=st.integers(0, 1),
)
OUTCOME_KINDS = ["finished", "failed", "discarded", "retry", "interrupted", "abandoned", "crashed"]


class StoreStateMachine(RuleBasedStateMachine):
    def __init__(self, manual_worker):
        super().__init__()
        self.manual_worker, self.store = manual_worker, manual_worker.store
        self.known, self.running, self.ended_runs, self.callbacks = [], [], [], []
        self.starts = []

    def read_rows(self, table):
        with self.store.connect() as connection:
            return connection.execute(select(table)).all()

    @rule(jobs=st.lists(JOBS, min_size=1, max_size=4))
    def enqueue(self, jobs):
        self.known += [job.enqueue().job_id for job in jobs]

    @rule(jobs=st.lists(JOBS, max_size=3))
    def enqueue_batch(self, jobs):
        kit.batch(jobs, on_finish=(callback := EventJob("callback")))
        self.known += [job.job_id for job in jobs]
        self.callbacks.append(callback.job_id)

    @rule(count=st.integers(1, 4))
    def claim(self, count):
        self.running += self.manual_worker.claim(count) + self.manual_worker.claim(1, "isolated")

    @precondition(lambda self: self.running)
    @rule(data=st.data(), kind=st.sampled_from([*OUTCOME_KINDS, "in bulk", "released"]))
    def end_random_run(self, data, kind):
        payload = self.running.pop(data.draw(st.integers(0, len(self.running) - 1)))
        self.end_run(payload, kind)

    def end_run(self, payload, kind):
        if kind == "released":
            claims.release_claims(self.store, self.manual_worker.id, [payload.row])
            return
        if rate := decode_flow(payload).rate:
            self.starts.append((rate.key, self.store.now()))
        if kind == "in bulk":
            archive.archive_finished_jobs(
                self.store, self.manual_worker.id, [payload.row], [payload.row]
            )
        else:
            self.manual_worker.record_outcome(
                payload, Outcome(kind, retry_at=self.store.now() + 10 if kind == "retry" else None)
            )
        self.ended_runs.append(payload)

    @precondition(lambda self: self.ended_runs)
    @rule()
    def report_late_outcomes(self):
        archive.archive_finished_jobs(
            self.store, 0, [p.row for p in self.ended_runs], [p.row for p in self.ended_runs]
        )

    @precondition(lambda self: self.known)
    @rule(data=st.data(), action=st.sampled_from(["cancel", "discard", "retry"]))
    def apply_operation(self, data, action):
        getattr(kit, action)(self.known[data.draw(st.integers(0, len(self.known) - 1))])

    @rule(operation=st.sampled_from(["pause", "resume"]))
    def pause_or_resume_queue(self, operation):
        getattr(kit, operation)("one")

    @rule(seconds=st.sampled_from([10, 45]))
    def advance_clock(self, seconds):
        self.manual_worker.app_state.clock_offset += seconds
        self.manual_worker.dispatch()

    @rule()
    def prune(self):
        before = {row.job_id for row in self.read_rows(schema.history) if row.state == "finished"}
        maintenance.prune_history(self.store, "finished", self.store.now())
        self.known = [job_id for job_id in self.known if job_id not in before]
        self.callbacks = [job_id for job_id in self.callbacks if job_id not in before]

    @invariant()
    def check_states_and_limits(self):
        unfinished, ended = self.read_rows(schema.jobs), self.read_rows(schema.history)
        row_counts = Counter(row.job_id for row in [*unfinished, *ended])
        assert all(row_counts[job_id] == 1 for job_id in self.known)
        assert all(row_counts[job_id] <= 1 for job_id in self.callbacks)
        assert {r.id for r in unfinished if r.state == "running"} == {p.row for p in self.running}
        active = [row for row in unfinished if row.state in (*schema.READY_STATES, "running")]
        limits = [limit for row in active if (limit := decode_flow(row).limit)]
        assert all(sum(other.key == limit.key for other in limits) <= limit.to for limit in limits)
        for key, at in self.starts:
            assert sum(k == key and at <= other < at + 60 for k, other in self.starts) <= 2
        open_holds = {hold.job_row for hold in self.read_rows(schema.holds) if hold.until is None}
        assert open_holds <= {row.id for row in unfinished}

    def teardown(self):
        """After any sequence of operations, the queue drains and no hold remains."""
        try:
            kit.resume("one")
            for _ in range(200):
                while self.running:
                    self.end_run(self.running.pop(), "in bulk")
                self.advance_clock(61)
                self.claim(100)
                if not self.read_rows(schema.jobs):
                    break
            self.advance_clock(61)
            assert (self.read_rows(schema.jobs), self.read_rows(schema.holds)) == ([], [])
            assert all(kit.find(job_id) for job_id in self.known + self.callbacks)
        finally:
            with self.store.connect() as connection:
                connection.execute(schema.history.delete().where(schema.history.c.job_id > ""))


def decode_flow(job):
    return msgspec.json.decode(job.flow or "{}", type=Flow)


def test_store_keeps_its_invariants(manual_worker):
    run_state_machine_as_test(
        lambda: StoreStateMachine(manual_worker),
        settings=settings(max_examples=20, stateful_step_count=40),
    )
