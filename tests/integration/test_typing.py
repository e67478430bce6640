"""mypy and pyright check every form of call against `perform`, with no plugin."""

import re
import subprocess
import sys

import pytest

from tests.support.environment import ROOT
from tests.support.service import find_binary

HEADER = """
from collections.abc import Iterator
from typing import assert_type

from jobkit import Job, around_perform, discard_on, limits_concurrency, perform_all_later, retry_on

class ApplicationJob(Job): ...

@retry_on(TimeoutError, wait="polynomially_longer", attempts=8)
@discard_on(KeyError, then=lambda job, error: None)
@limits_concurrency(to=1, key=lambda order: order)
class ChargeJob(ApplicationJob):
    queue_as = "payments"
    priority = 1
    timeout = 30

    @around_perform
    def audit(self) -> Iterator[None]:
        yield

    def perform(self, order: int, *, notify: bool = True) -> str:
        return ""

class RefundJob(ChargeJob): ...

class FetchJob(ApplicationJob):
    async def perform(self, order: int, *, notify: bool = True) -> bytes:
        return b""

def any_job(job_class: type[Job]) -> Job:
    return job_class.perform_later("anything", at="all")

assert_type(ChargeJob.perform_now(1), str)
assert_type(FetchJob.perform_now(1), bytes)
assert_type(ChargeJob.perform_later(1).job_id, str)
perform_all_later(ChargeJob(order) for order in range(3))
ChargeJob(1).enqueue()
ChargeJob.set(wait="soon")  # wrong
ChargeJob.set(wiat=1)  # wrong
"""
WORKFLOW = """
from datetime import timedelta
from jobkit import Event, JobFailed, JobKit, Workflow

kit, SHIPPED, APPROVED = JobKit(), Event("shipped", str), Event("approved")

def charge_card(order: int, cents: int) -> str:
    return ""

async def fetch_label(order: int) -> bytes:
    return b""

class FulfilmentWorkflow(Workflow):
    def perform(self, order: int) -> str:
        assert_type(self.run_jobs(ChargeJob(item) for item in range(3)), list[str])
        assert_type(self.run_jobs([FetchJob(1)], return_exceptions=True), list[bytes | JobFailed])
        assert_type(self.run_job(FetchJob.set(wait=1).build(order)), bytes)
        assert_type(self.run_step(charge_card, order, 5), str)
        assert_type(self.run_step(fetch_label, order), bytes)
        assert_type(self.wait_for_event(SHIPPED, timeout=timedelta(days=3)), str | None)
        assert_type(self.wait_for_event(SHIPPED, APPROVED, timeout=1), str | bool | None)
        self.add_compensation(RefundJob(order))
        self.run_step(charge_card, order, "5")  # wrong
        self.run_job(ChargeJob("1"))  # wrong
        return assert_type(self.run_job(ChargeJob(order)), str)

workflow = FulfilmentWorkflow.perform_later(1)
assert_type(kit.wait_for_result(workflow, timeout=5), str)
assert_type(kit.wait_for_result(FetchJob.perform_later(1), timeout=5), bytes)
assert_type(kit.send_event(workflow.job_id, SHIPPED, "1Z999"), bool)
kit.send_event(workflow.job_id, APPROVED)
kit.send_event(workflow.job_id, SHIPPED, 999)  # wrong
kit.send_event(workflow.job_id, SHIPPED)  # wrong
"""
FORMS = ["", ".perform_later", ".perform_now", ".set(wait=1).perform_later", ".set().build"]
CALLS = [
    "(1)",
    "(order=1, notify=False)",
    "()  # wrong",
    "('1')  # wrong",
    "(1, True)  # wrong",
    "(1, notify='no')  # wrong",
    "(1, nofity=True)  # wrong",
]
LINES = (HEADER + WORKFLOW).splitlines() + [
    job + form + call
    for job in ("ChargeJob", "RefundJob", "FetchJob")
    for form in FORMS
    for call in CALLS
]
CHECKERS = {
    "mypy": ["--strict"],  # The project's own options, so that its cache stays valid.
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_only_invalid_calls_are_flagged(tmp_path, monkeypatch, checker):
    if checker == "pyright":
        find_binary("node", package="nodejs")
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # No look-up of newer releases.
    (file := tmp_path / "calls.py").write_text("\n".join(LINES))
    command = [sys.executable, "-m", checker, *CHECKERS[checker], file]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    numbers = re.findall(r"calls\.py:(\d+):(?:\d+ -)? error", result.stdout)
    flagged = {LINES[int(number) - 1] for number in numbers}
    assert flagged == {line for line in LINES if line.endswith("# wrong")}, (
        result.stdout + result.stderr
    )
