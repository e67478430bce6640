import compileall
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.environment import ROOT, AppEnvironment
from tests.support.manual_worker import ManualWorker
from tests.support.servers import MariaDB, MySQL, Postgres, RabbitMQ, Redis
from tests.support.service import MissingBinary

pytest_plugins = ["pytester"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile these anew."""
    for directory in ("jobkit", "migrations", "tests", "examples/shop/shop"):
        compileall.compile_dir(ROOT / directory, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A missing server skips its tests, except in CI, where no test may be skipped."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(MissingBinary):
        report.outcome, report.longrepr = "skipped", (*item.location[:2], str(call.excinfo.value))
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgresql():
    with Postgres(durable=False) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    mysqld = os.environ.get("TEST_MYSQLD")  # Set by bin/test-mysql.
    with MySQL(Path(mysqld)) if mysqld else MariaDB(durable=False) as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq():
    with RabbitMQ() as server:
        yield server


@pytest.fixture
def make_environment(request, tmp_path):
    """Return a factory of `AppEnvironment` for "sqlite", "postgresql", "mariadb", or a URL."""
    with ExitStack() as stack:

        def create_environment(database="sqlite", **config):
            if database == "sqlite":
                url = f"sqlite:///{tmp_path / 'app.sqlite3'}"
            elif "://" in database:
                url = database
            else:
                server = request.getfixturevalue(database)
                url = server.create_database()
                stack.callback(server.drop_database, url)
            return stack.enter_context(AppEnvironment(tmp_path, url, **config))

        yield create_environment


@pytest.fixture
def environment(make_environment):
    """A SQLite environment, for tests that do not depend on the database."""
    return make_environment()


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def database_environment(request, make_environment):
    return make_environment(request.param)


@pytest.fixture(params=["sqlite", "postgresql", "mariadb", "test"])
def manual_worker(request, make_environment):
    """A `ManualWorker` on each database's store and on the test adapter's."""
    is_in_memory = request.param == "test"
    environment = (
        make_environment(JOBKIT_QUEUE_ADAPTER="test")
        if is_in_memory
        else make_environment(request.param)
    )
    return ManualWorker(environment)


@pytest.fixture(params=["postgresql", "mariadb"])
def server_environment(request, make_environment):
    return make_environment(request.param)
