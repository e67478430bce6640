"""Read-only access to stored jobs and batches. No job class is imported and no record is loaded."""

from collections.abc import Sequence

from jobkit.adapters.stored import get_store
from jobkit.core.app_state import AppState
from jobkit.store.queries import failure_groups, lookup, pagination, statistics, throughput
from jobkit.store.queries.failure_groups import FailureGroup as FailureGroup
from jobkit.store.queries.filters import JobFilter as JobFilter
from jobkit.store.queries.job_list import JobList as JobList
from jobkit.store.queries.job_list import read_jobs
from jobkit.store.queries.pagination import MAX_SCAN_ROWS as MAX_SCAN_ROWS
from jobkit.store.queries.pagination import build_cursor_at as build_cursor_at
from jobkit.store.queries.records import STATES as STATES
from jobkit.store.queries.records import BatchRecord as BatchRecord
from jobkit.store.queries.records import JobRecord as JobRecord
from jobkit.store.queries.records import Progress as Progress
from jobkit.store.queries.records import State as State
from jobkit.store.queries.records import normalize_id as normalize_id
from jobkit.store.queries.statistics import StoreStatistics as StoreStatistics


def find_job(app_state: AppState, job_id: str) -> JobRecord | None:
    return lookup.find_job(get_store(app_state), normalize_id(job_id), app_state.loader.load)


def find_jobs(app_state: AppState, job_ids: Sequence[str]) -> list[JobRecord]:
    return read_jobs(get_store(app_state), job_ids, app_state.loader.load) if job_ids else []


def list_jobs(app_state: AppState, job_filter: JobFilter) -> JobList:
    return JobList(get_store(app_state), job_filter, app_state.loader.load)


def read_page(
    app_state: AppState, job_filter: JobFilter, size: int, cursor: str | None = None
) -> pagination.Page:
    store = get_store(app_state)
    return pagination.read_page(store, job_filter, app_state.loader.load, size, cursor)


def count_matches(app_state: AppState, job_filter: JobFilter) -> dict[State, tuple[int, bool]]:
    """Return a count of bounded cost for each state, and whether it is only a lower bound."""
    return pagination.count_matches(get_store(app_state), job_filter)


def count_jobs_by_state(app_state: AppState) -> dict[State, int]:
    return lookup.count_jobs_by_state(get_store(app_state))


def count_failed_jobs(app_state: AppState) -> int:
    return statistics.count_failed_jobs(get_store(app_state))


def count_retrying_jobs(app_state: AppState) -> int:
    return sum(statistics.count_retrying_jobs(get_store(app_state)).values())


def count_recent_jobs(app_state: AppState, width: int, count: int) -> list[throughput.TimeBucket]:
    return throughput.count_recent_jobs(get_store(app_state), width, count)


def collect_statistics(app_state: AppState) -> StoreStatistics:
    return statistics.collect_statistics(get_store(app_state))


def list_failure_groups(app_state: AppState, limit: int, *, retrying: bool) -> list[FailureGroup]:
    """Group the failed jobs, or those that wait for a retry. Messages are redacted."""
    groups = failure_groups.find_failure_groups(get_store(app_state), limit, retrying=retrying)
    create_redactor = app_state.masker.create_redactor
    return [
        group._replace(message=create_redactor(group.arguments).redact(group.message, 2000))
        for group in groups
    ]


def find_hold_owners(app_state: AppState, key: str, limit: int) -> list[str]:
    return lookup.find_hold_owners(get_store(app_state), key, limit)


def find_batch(app_state: AppState, batch_id: str) -> BatchRecord | None:
    return lookup.find_batch(get_store(app_state), normalize_id(batch_id))


def list_batches(app_state: AppState, limit: int, before_id: str) -> list[BatchRecord]:
    return lookup.list_batches(get_store(app_state), limit, normalize_id(before_id))
