"""The failed jobs that Celery or RQ keeps, which have a text report and no record."""

import re
from dataclasses import dataclass
from typing import Any

from jobkit.adapters.broker.adapter import BrokerAdapter
from jobkit.adapters.stored import get_store_adapter
from jobkit.admin.formatting import get_short_name
from jobkit.core.app_state import AppState
from jobkit.errors import ConfigurationError, UnsupportedFeature
from jobkit.store.queries.filters import JobFilter

_REPORT = re.compile(
    r"(?P<job_class>[^\s(]+)\((?P<arguments>.*)\) \(Job ID: [^)]*\) failed: "
    r"(?P<error_class>[^\s:]+):? ?(?P<message>.*)"
)


@dataclass(frozen=True)
class BrokerFailure:
    job_id: str
    report: str
    #: These are empty if the broker wrote the report, as it does for a killed process.
    job_class: str = ""
    arguments: str = ""
    error_class: str = ""
    message: str = ""

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "state": "failed"}


@dataclass(frozen=True)
class JobSources:
    """Where a command looks for jobs. An app can route some classes to each."""

    has_store: bool
    broker: BrokerAdapter | None

    def list_broker_failures(self, job_filter: JobFilter) -> list[BrokerFailure]:
        """Return the matches, newest first."""
        if self.broker is None or "failed" not in job_filter.states:
            return []
        bounds = (job_filter.queue, job_filter.batch_id, job_filter.since, job_filter.until)
        has_argument = any(search.message is None for search in job_filter.searches)
        if has_argument or job_filter.has_error or any(value is not None for value in bounds):
            if self.has_store:
                return []
            raise UnsupportedFeature(
                f"The {self.broker.name} adapter's failed jobs can be filtered only by class, "
                "error and message."
            )
        reports = sorted(self.broker.failures().items(), reverse=True)
        failures = (_parse_report(job_id, report) for job_id, report in reports)
        return [failure for failure in failures if _matches_filter(failure, job_filter)]


def find_job_sources(app_state: AppState, adapter_name: str | None) -> JobSources:
    """Use the broker that `adapter_name` names, or else the default adapter and the store."""
    if adapter_name is not None:
        if not isinstance(adapter := app_state.adapter_named(adapter_name), BrokerAdapter):
            raise ConfigurationError(f"--adapter takes celery or rq, not {adapter_name!r}.")
        return JobSources(False, adapter)
    if not isinstance(adapter := app_state.adapter, BrokerAdapter):
        return JobSources(True, None)
    try:
        get_store_adapter(app_state)
    except UnsupportedFeature:
        return JobSources(False, adapter)
    return JobSources(True, adapter)


def _parse_report(job_id: str, report: str) -> BrokerFailure:
    if match := _REPORT.match(report):
        return BrokerFailure(job_id, report, **match.groupdict())
    return BrokerFailure(job_id, report, message=report.strip().rpartition("\n")[2])


def _matches_filter(failure: BrokerFailure, job_filter: JobFilter) -> bool:
    class_names = {failure.job_class, get_short_name(failure.job_class)}
    message = failure.message.casefold()
    return (
        (not job_filter.job_classes or not class_names.isdisjoint(job_filter.job_classes))
        and job_filter.error in (None, failure.error_class, get_short_name(failure.error_class))
        and all(str(search.message).casefold() in message for search in job_filter.searches)
    )
