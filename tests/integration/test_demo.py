"""The example shop with real processes: the scenarios of `bin/demo`, also on brokers."""

import os
import re
import subprocess
import sys

import psutil
import pytest

from demo.browser import Browser
from demo.environment import DemoEnvironment
from demo.process import SHOP_DIRECTORY
from demo.scenarios import Scenarios, run_scenarios
from tests.support.servers import Redis
from tests.support.waiting import wait_until

DEMO = [sys.executable, "-B", "-m", "demo"]


@pytest.fixture
def environment(tmp_path):
    return os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}


def list_shop_files():
    return {path for path in SHOP_DIRECTORY.rglob("*") if "__pycache__" not in path.parts}


def test_demo_passes_and_leaves_no_files(environment, tmp_path):
    before = list_shop_files()

    result = subprocess.run(
        DEMO, cwd=SHOP_DIRECTORY, env=environment, capture_output=True, text=True
    )

    assert result.returncode == 0, result.stdout + result.stderr
    for expected in (
        "Suspended FulfilmentWorkflow",
        "Retrying",
        "Discarded",
        "mail to",
        "kill -9",
        "resumed",
    ):
        assert expected in result.stdout
    assert (list_shop_files(), list(tmp_path.iterdir())) == (before, [])


def test_serve_runs_until_terminated(environment, tmp_path):
    log = tmp_path / "log"
    with log.open("w") as output:
        demo = psutil.Popen([*DEMO, "--serve"], cwd=SHOP_DIRECTORY, env=environment, stdout=output)
    try:
        url = wait_until(lambda: re.search(r"http://\S+", log.read_text()), 120, log.read_text)[0]
        assert "Sencha" in Browser(url).get("/").text
        started = demo.children(recursive=True)
    finally:
        demo.terminate()
        status = demo.wait(90)

    assert status == 0
    wait_until(lambda: not any(process.is_running() for process in started))


def test_scenarios_pass_on_postgresql(postgresql):
    with DemoEnvironment(SQLALCHEMY_DATABASE_URI=postgresql.create_database()) as demo_environment:
        demo_environment.start()
        run_scenarios(demo_environment)


def test_shop_tests_pass_on_postgresql(postgresql, environment):
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "tests"],
        cwd=SHOP_DIRECTORY,
        env=environment | {"SHOP_TEST_DATABASE_URI": postgresql.create_database()},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("adapter", ["celery", "rq"])
def test_order_mail_moves_to_broker_by_config_alone(adapter):
    with (
        Redis() as redis,
        DemoEnvironment(
            JOBKIT_QUEUE_ADAPTER=adapter, JOBKIT_BROKER_URL=redis.url
        ) as demo_environment,
    ):
        demo_environment.start("--skip-recurring")
        solid = demo_environment.spawn("jobkit", "work", "--adapter", "solid")
        scenarios = Scenarios(demo_environment)

        scenarios.check_out()
        scenarios.announce_product()

    assert demo_environment.worker.has_printed("Performed MailDeliveryJob")
    assert not solid.has_printed("Performed MailDeliveryJob")
    for job_class in ("ChargeJob", "NewsDeliveryJob"):
        assert solid.has_printed(f"Performed {job_class}")
