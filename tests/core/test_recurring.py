"""`@recurring`."""

from datetime import UTC, datetime
from weakref import WeakKeyDictionary

import pytest

from jobkit import ConfigurationError, Job, recurring
from jobkit.core import recurring as recurring_module
from tests.support.manual_worker import ManualWorker

runs = []


class ReportJob(Job):
    def perform(self, label, *, is_detailed=False):
        runs.append((label, is_detailed, self.scheduled_at))


@pytest.fixture(autouse=True)
def _isolate_declarations(monkeypatch):
    monkeypatch.setattr(recurring_module, "_tasks_by_class", WeakKeyDictionary())
    runs.clear()


def test_each_decorator_fires_in_its_zone_and_is_not_inherited(make_environment):
    recurring("every day at 9am", args=["app zone"])(ReportJob)
    recurring("every day at 9am", ["own zone"], "Asia/Dubai", kwargs={"is_detailed": True})(
        ReportJob
    )

    class ChildJob(ReportJob): ...

    ManualWorker(make_environment(JOBKIT_TIMEZONE="Asia/Tokyo")).advance_clock(86400)

    hours = sorted((label, flag, at.astimezone(UTC).hour) for label, flag, at in runs)
    assert hours == [("app zone", False, 0), ("own zone", True, 5)]


def test_interval_fires_once_among_supervisors_and_keeps_its_phase(database_environment):
    recurring("every 100 minutes", args=["tick"], catch_up="all")(ReportJob)
    workers = [ManualWorker(database_environment)]
    for _ in range(4):
        workers.append(ManualWorker(database_environment))  # As after a restart.
        database_environment.app_state.clock_offset += 9000
        for worker in workers:
            worker.perform_due()

    ticks = [at.timestamp() for _, _, at in runs]
    assert ticks == [ticks[0] + 6000 * index for index in range(6)]
    assert ticks[0] < datetime.now(UTC).timestamp() + 6000


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"schedule": "every day at 9"}, ConfigurationError, "am or pm"),
        ({"schedule": ReportJob}, TypeError, "needs a schedule"),
        ({"timezone": "Berlin"}, ConfigurationError, "Did you mean Europe/Berlin"),
        ({"catch_up": "some"}, ValueError, "catch_up"),
        ({"args": "sales"}, TypeError, "list or a tuple"),
        ({"args": ()}, TypeError, "missing .* 'label'"),
    ],
)
def test_invalid_declaration_is_rejected_at_import(options, error, message):
    with pytest.raises(error, match=message):
        recurring(**{"schedule": "hourly", "args": ["sales"]} | options)(ReportJob)
