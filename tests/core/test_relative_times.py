"""The options of a job that is stored first and enqueued later."""

from datetime import UTC, datetime

from jobkit import Workflow
from jobkit.arguments import read_call
from tests.sample import kit
from tests.sample.jobs.basic import EventJob

HOUR = 3600


class FailingWorkflow(Workflow):
    def perform(self, due_at):
        self.add_compensation(EventJob.set(wait=10, expires_in=60).build("relative"))
        self.add_compensation(EventJob.set(wait_until=due_at).build("absolute"))
        self.sleep_for(HOUR)
        raise ValueError


def test_callback_counts_wait_and_expiry_from_end_of_batch(manual_worker):
    callback = EventJob.set(wait=10, expires_in=60).build("callback")
    kit.batch([EventJob.set(wait=HOUR).build("member")], on_success=callback)
    manual_worker.advance_clock(HOUR)
    assert manual_worker.environment.get_event_keys() == ["member"]
    manual_worker.advance_clock(10)
    assert manual_worker.environment.get_event_keys() == ["member", "callback"]


def test_compensation_shifts_only_relative_times(manual_worker):
    FailingWorkflow.perform_later(datetime.fromtimestamp(manual_worker.app_state.now() + 60, UTC))
    manual_worker.perform_due()
    manual_worker.advance_clock(HOUR)
    assert manual_worker.environment.get_event_keys() == ["absolute"]
    manual_worker.advance_clock(10)
    assert manual_worker.environment.get_event_keys() == ["absolute", "relative"]


def test_tick_keeps_timeout_and_expiry(manual_worker):
    kit.schedule("key", EventJob.set(timeout=7, expires_in=60).build(), "every hour")
    manual_worker.app_state.clock_offset += HOUR
    [payload] = manual_worker.claim()
    assert read_call(payload.arguments).timeout == 7
    assert payload.expires_at == payload.enqueued_at + 60
