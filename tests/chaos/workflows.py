"""Workflows with steps that write, nested children, sleeps, events, failures and cancels."""

import json
import threading
from collections import Counter, defaultdict, deque
from contextlib import suppress

from sqlalchemy import func, select

from jobkit import StoreError, perform_all_later
from jobkit.store import schema
from tests.chaos.scenarios import Scenario
from tests.sample import Item, db, kit
from tests.sample.jobs import workflows as jobs

EVENT_PAYLOAD = 3
# What each plan adds to the result, or else the state in which it ends.
PLANS = {
    "early": EVENT_PAYLOAD,
    "late": EVENT_PAYLOAD,
    "timeout": 2,
    "child fails": 1,
    "step fails": "failed",
    "cancel": "cancelled",
}


class Workflows(Scenario):
    full_size = 2000
    events_per_unit = 5

    def run(self, server, scale):
        self._is_stopping = threading.Event()
        self._client = threading.Thread(target=self._answer_waiting_workflows)
        try:
            return super().run(server, scale)
        finally:
            self._is_stopping.set()
            self._client.join()

    def enqueue_jobs(self):
        self.plans = self.random.choices(list(PLANS), k=self.size)
        # Priorities stagger them, so that workflows are at every stage whenever a fault occurs.
        self.workflows = [
            jobs.OrderWorkflow.set(priority=order // 20).build(order, plan)
            for order, plan in enumerate(self.plans)
        ]
        perform_all_later(self.workflows)
        for workflow, plan in zip(self.workflows, self.plans, strict=True):
            if plan == "early":
                assert kit.send_event(workflow.job_id, jobs.APPROVED, EVENT_PAYLOAD)
        (self.environment.directory / "events").touch()
        self._client.start()

    def _answer_waiting_workflows(self):
        pending, partial_line = deque(), b""
        path = self.environment.directory / "events"
        with self.environment.app.app_context(), path.open("rb") as events:
            while not self._is_stopping.wait(0.01):
                *lines, partial_line = (partial_line + events.read()).split(b"\n")
                pending += (e for e in map(json.loads, lines) if e["event"] in ("late", "cancel"))
                with suppress(StoreError):
                    while pending:
                        job_id = self.workflows[pending[0]["key"]].job_id
                        if pending[0]["event"] == "late":
                            kit.send_event(job_id, jobs.APPROVED, EVENT_PAYLOAD)
                        else:
                            kit.cancel(job_id)
                        pending.popleft()

    def is_drained(self):
        with suppress(StoreError):
            return super().is_drained() and not kit.counts()["suspended"] and super().is_drained()
        return False

    def check_results(self, injector):
        stages = defaultdict(list)
        for number in db.session.scalars(select(Item.number).order_by(Item.id)):
            stages[number // jobs.STAGE_COUNT].append(number % jobs.STAGE_COUNT)
        records = {job.job_id: job for job in kit.query(job_class=jobs.OrderWorkflow)}
        for order, (workflow, plan) in enumerate(zip(self.workflows, self.plans, strict=True)):
            record, ending = records[workflow.job_id], PLANS[plan]
            assert stages[order].count(jobs.NOTIFY) == 1, (record, stages[order])
            stages[order].remove(jobs.NOTIFY)
            if isinstance(ending, str):
                expected = ending, None, [jobs.REFUND, jobs.RELEASE]
            else:
                squares = sum((order + index) ** 2 for index in range(3))
                expected = "finished", 4 * order + 6 + squares + ending, [jobs.SHIP]
            assert (record.state, record.result, stages[order][3:]) == expected, record
            assert stages[order][:3] == [jobs.RESERVE, jobs.CHARGE, jobs.PACK], record
        plan_counts, counts = Counter(self.plans), kit.counts()
        assert counts["cancelled"] == 2 * plan_counts["cancel"], counts
        assert counts["failed"] == plan_counts["step fails"] + plan_counts["child fails"], counts
        assert not db.session.scalar(select(func.count()).select_from(schema.jobs))
        compensated_count = plan_counts["step fails"] + plan_counts["cancel"]
        return f"every result and write exact, {compensated_count} compensated, none stuck"
