"""`kit.enqueue_by_name`."""

from decimal import Decimal

import pytest

from jobkit import Job, UnknownJobClass
from tests.sample import Account, db, kit

BILLING_JOBS = """
from jobkit import Job

class ChargeJob(Job):
    keep_result = True

    def perform(self, amount, *, note):
        return amount, note
"""


class LocalJob(Job):
    queue_as = "local"

    def perform(self, value): ...


def test_another_service_runs_the_job(environment, tmp_path):
    job = kit.enqueue_by_name(
        "billing.ChargeJob", [Decimal("9.90")], {"note": "tea"}, queue="billing", priority=3
    )
    with pytest.raises(UnknownJobClass):
        environment.app_state.registry.find_job("billing.ChargeJob")

    (tmp_path / "billing.py").write_text(BILLING_JOBS)
    environment.config["JOBKIT_IMPORTS"] = "billing"
    environment.run_cli("work", "--drain", "--single-process", PYTHONPATH=str(tmp_path))

    record = kit.find(job.job_id)
    assert (record.queue_name, record.priority) == ("billing", 3)
    assert record.result == (Decimal("9.90"), "tea")


def test_job_rolls_back_with_the_transaction(environment):
    db.session.add(Account())
    job = kit.enqueue_by_name("billing.ChargeJob")
    db.session.rollback()
    assert kit.find(job.job_id) is None


def test_declarations_of_a_local_class_apply(environment):
    assert kit.enqueue_by_name(f"{__name__}.LocalJob", [1]).queue_name == "local"


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("ChargeJob", {}, ValueError),
        ("billing:ChargeJob", {}, ValueError),
        ("billing.ChargeJob", {"args": "abc"}, TypeError),
        ("billing.ChargeJob", {"countdown": 5}, TypeError),
    ],
)
def test_invalid_call_is_rejected(environment, name, options, error):
    with pytest.raises(error):
        kit.enqueue_by_name(name, **options)
