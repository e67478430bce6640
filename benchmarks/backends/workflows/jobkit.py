"""jobkit with its default settings, logging included."""

from benchmarks import timeline
from benchmarks.app.base import app
from benchmarks.backends import build_python_command
from benchmarks.backends.jobkit import count_unfinished, install
from benchmarks.backends.workflows import STEP_COUNT, check_results, run_step
from jobkit import Event, Job, Workflow

__all__ = ["app", "count_unfinished", "install"]

WORKER_COMMAND = build_python_command("jobkit", "--app", f"{__name__}:app", "work")
RESUME = Event("resume")


class StepJob(Job):
    def perform(self, slot: int) -> int:
        return run_step(slot)


class SequenceWorkflow(Workflow):
    def perform(self, slot: int, step_count: int = STEP_COUNT) -> int:
        for _ in range(step_count):
            slot = self.run_step(run_step, slot)
        return slot


class FanOutWorkflow(Workflow):
    def perform(self, start: int, stop: int) -> None:
        check_results(self.run_jobs(StepJob(slot) for slot in range(start, stop)), start, stop)


class EventWorkflow(Workflow):
    def perform(self, slot: int) -> None:
        self.wait_for_event(RESUME, timeout=86_400)
        timeline.record_start(slot)


def start_sequence(first_slot: int) -> None:
    SequenceWorkflow.perform_later(first_slot)


def start_fan_out(slots: range) -> None:
    FanOutWorkflow.perform_later(slots.start, slots.stop)
