import pytest

from tests.core.workflows import support
from tests.support.manual_worker import ManualWorker


@pytest.fixture(autouse=True)
def reset_recorded_calls():
    support.calls.clear()
    support.failing.clear()


@pytest.fixture
def worker(environment):
    """A `ManualWorker` on SQLite, for rules that do not depend on the database."""
    return ManualWorker(environment)
