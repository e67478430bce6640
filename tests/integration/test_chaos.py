"""A short, seeded version of `bin/chaos`."""

import pytest

from tests.chaos.outbox import run_workload
from tests.chaos.run import run_scenario


@pytest.mark.parametrize(
    ("scenario", "database"),
    [
        *(("jobs", database) for database in ("sqlite", "postgresql", "mariadb")),
        ("batch", "sqlite"),
        ("transfers", "postgresql"),
        ("import", "sqlite"),
        ("limits", "mariadb"),
    ],
)
def test_guarantees_hold_under_faults(scenario, database):
    assert "kill worker" in run_scenario(scenario, database, scale=0.1, seed=1)


def test_workflows_end_exactly_under_faults():
    assert "kill worker" in run_scenario("workflows", "sqlite", scale=0.02, seed=1)


def test_committed_jobs_survive_a_killed_producer_and_a_queue_outage():
    assert "300 committed jobs ran" in run_workload("separate-database", scale=0.03)
