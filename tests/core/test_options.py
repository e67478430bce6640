"""`set(timeout=)`, expiry, and the hints for other libraries' spellings."""

import subprocess
import sys
import time
import warnings
from datetime import UTC, datetime, timedelta

import pytest

from jobkit import Job, retry_on
from tests.sample import kit, record_event
from tests.support.environment import ROOT
from tests.support.manual_worker import ManualWorker, get_job_states


class SleepJob(Job):
    timeout = 0.05

    def perform(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(0.01)


@retry_on(KeyError, wait=100, jitter=0)
class FlakyJob(Job):
    def perform(self):
        record_event("ran", self.executions)
        if self.executions == 1:
            raise KeyError


def test_timeout_option_overrides_the_class(make_environment):
    environment = make_environment(JOBKIT_QUEUE_ADAPTER="async")
    environment.wait_for_state(SleepJob.set(timeout=60).perform_later(0.4), "finished")
    job = SleepJob.set(timeout=timedelta(seconds=0.2)).perform_later(60)
    assert "timeout of 0.2 seconds" in environment.wait_for_state(job, "failed").errors[0].message


def test_job_that_expires_after_its_claim_is_discarded(environment):
    job, worker = FlakyJob.set(expires_in=10).perform_later(), ManualWorker(environment)
    [payload] = worker.claim()
    environment.app_state.clock_offset += 11
    worker.perform(payload)
    record = kit.find(job.job_id)
    assert (record.state, record.executions) == ("discarded", 0)
    assert record.errors[0].error_class.endswith("JobExpired")
    assert environment.get_event_keys() == []


def test_retry_of_a_started_job_does_not_expire(environment):
    job = FlakyJob.set(expires_at=datetime.now(UTC) + timedelta(seconds=50)).perform_later()
    worker = ManualWorker(environment)
    worker.perform_due()
    worker.advance_clock(101)
    assert get_job_states(job) == ["finished"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "longer than zero"),
        ({"expires_at": datetime.now(UTC).replace(tzinfo=None)}, "expires_at must be a datetime"),
        ({"expires_in": 5, "expires_at": datetime.now(UTC)}, "not both"),
        ({"expires_in": 5, "wait": 5}, "longer than wait=5"),
        ({"countdown": 5}, r"Write set\(wait="),
        ({"priorty": 5}, "The options are wait, .*priority"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FlakyJob.set(**options)


def test_missing_attributes_name_their_replacements():
    for target in (FlakyJob, FlakyJob.set(wait=1)):
        with pytest.raises(AttributeError, match="perform_later"):
            target.delay()
    with pytest.raises(AttributeError, match="keep_result"):
        _ = FlakyJob().result


@pytest.mark.parametrize(("name", "spelling"), [("queue", "queue_as"), ("max_retries", "retry_on")])
def test_ignored_class_attribute_gives_a_warning(name, spelling):
    with pytest.warns(UserWarning, match=f"ignores MailJob.{name}.*{spelling}") as caught:
        type("MailJob", (Job,), {name: 3})
    assert caught[0].filename == __file__


def test_attribute_that_the_class_reads_gives_no_warning():
    with warnings.catch_warnings(action="error"):

        class PollJob(Job):
            max_retries = 3

            def perform(self):
                return self.max_retries

    assert PollJob.perform_now() == 3


def test_job_class_in_a_script_gives_a_warning(environment):
    script = environment.directory / "backfill.py"
    script.write_text(
        "from jobkit import Job\n"
        "from tests.sample import create_app\n"
        "class BackfillJob(Job):\n"
        "    def perform(self): ...\n"
        "with create_app().app_context():\n"
        "    BackfillJob.perform_later()\n"
    )
    env = environment.build_process_env(PYTHONPATH=str(ROOT))
    result = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
    assert "backfill.BackfillJob is defined in a script" in result.stderr
