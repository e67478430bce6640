"""Workflows for real workers. Every write is an `Item`, numbered by its order and its stage."""

from jobkit import Event, Job, JobFailed, Workflow
from tests.sample import Item, db, record_event

APPROVED = Event("approved", int)
STAGE_COUNT = 10
RESERVE, CHARGE, PACK, SHIP, RELEASE, REFUND, NOTIFY = range(7)


def write_stage(order, stage):
    db.session.add(Item(number=order * STAGE_COUNT + stage))
    if stage == CHARGE:
        StageJob.perform_later(order, NOTIFY)
    record_event("step", order)
    return order + stage


def decline(order):
    write_stage(order, SHIP)
    raise ValueError(order)


class StageJob(Job):
    transactional = True

    def perform(self, order, stage):
        return write_stage(order, stage)


class SquareJob(Job):
    def perform(self, number):
        if number < 0:
            raise ValueError(number)
        return number**2


class PackingWorkflow(Workflow):
    def perform(self, order):
        total = self.run_step(write_stage, order, PACK)
        return total + sum(self.run_jobs(SquareJob(order + index) for index in range(3)))


class OrderWorkflow(Workflow):
    def perform(self, order, plan):
        total = self.run_step(write_stage, order, RESERVE)
        self.add_compensation(StageJob(order, RELEASE))
        total += self.run_step(write_stage, order, CHARGE)
        self.add_compensation(StageJob(order, REFUND))
        total += self.run_job(PackingWorkflow(order))
        self.sleep_for(0.05)
        if plan == "child fails":
            try:
                self.run_job(SquareJob(-1))
            except JobFailed:
                total += 1
        elif plan == "step fails":
            self.run_step(decline, order)
        elif plan == "timeout":
            total += self.wait_for_event(APPROVED, timeout=0.05) or 2
        elif plan == "cancel":
            self.run_job(ApprovalWorkflow(order))
        else:
            total += self.run_step(record_waiting, order, plan) + self.wait_for_event(
                APPROVED, timeout=None
            )
        return total + self.run_step(write_stage, order, SHIP)


def record_waiting(order, plan):
    record_event(plan, order)
    return 0


class ApprovalWorkflow(Workflow):
    def perform(self, order):
        self.run_step(record_waiting, order, "cancel")
        return self.wait_for_event(APPROVED, timeout=None)


class FanoutWorkflow(Workflow):
    def perform(self, child_count):
        return sum(self.run_jobs(map(SquareJob, range(child_count))))
