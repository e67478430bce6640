"""Failed and retrying jobs, grouped by job class, error class and message."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, Table, func, literal_column, select

from jobkit.store.connections import Store
from jobkit.store.outcomes import read_errors
from jobkit.store.queries.expressions import MYSQL_DIALECTS, force_mysql_index
from jobkit.store.queries.statistics import RETRYING
from jobkit.store.schema import AnySelect, history, jobs

# With more kinds of message, they vary in a way that the fingerprint misses, and stay one group.
_MAX_FINGERPRINT_COUNT = 10

# A literal, because a partial index is not used for a bind parameter.
_CONDITIONS = {history: (history.c.state == literal_column("'failed'"),), jobs: RETRYING}
_ERROR_TIMES = {
    history: history.c.finished_at,
    jobs: func.coalesce(jobs.c.started_at, jobs.c.enqueued_at),
}


class FailureGroup(NamedTuple):
    job_class: str
    error_class: str | None
    #: None if the group has jobs with any message.
    fingerprint: int | None
    total: int
    first_at: float
    last_at: float
    #: Of the latest job. None if that job left the group while it was read.
    job_id: str | None = None
    message: str = ""
    arguments: str = "{}"


def find_failure_groups(store: Store, limit: int, *, retrying: bool) -> list[FailureGroup]:
    """Return groups of failed jobs, or of jobs that wait for a retry, latest error first."""
    table = jobs if retrying else history
    query = _select_groups(table, is_mysql=store.engine.name in MYSQL_DIALECTS)
    by_error: defaultdict[object, list[FailureGroup]] = defaultdict(list)
    with store.connect() as connection:
        for row in connection.execute(query):
            by_error[row[:2]].append(FailureGroup(*row))
        groups = [group for similar in by_error.values() for group in _merge_if_needed(similar)]
        groups.sort(key=lambda group: -group.last_at)
        return [_add_latest_job(connection, table, group) for group in groups[:limit]]


def _select_groups(table: Table, *, is_mysql: bool) -> AnySelect:
    names, fingerprint = (table.c.job_class, table.c.error_class), table.c.error_fingerprint
    totals = (func.count(), func.min(_ERROR_TIMES[table]), func.max(_ERROR_TIMES[table]))
    if not is_mysql:
        keys = (*names, fingerprint)
        return select(*keys, *totals).where(*_CONDITIONS[table]).group_by(*keys)
    # No index covers this query. Grouping by the names themselves is 40% slower.
    query: AnySelect = select(*map(func.min, names), fingerprint, *totals)
    query = query.where(*_CONDITIONS[table]).group_by(*map(func.crc32, names), fingerprint)
    return force_mysql_index(query, history, "jobkit_history_ended") if table is history else query


def _merge_if_needed(groups: list[FailureGroup]) -> list[FailureGroup]:
    """Jobs that an earlier release failed have no fingerprint, so no filter selects them alone."""
    has_fingerprints = all(group.fingerprint is not None for group in groups)
    if has_fingerprints and len(groups) <= _MAX_FINGERPRINT_COUNT:
        return groups
    merged = groups[0]._replace(
        fingerprint=None,
        total=sum(group.total for group in groups),
        first_at=min(group.first_at for group in groups),
        last_at=max(group.last_at for group in groups),
    )
    return [merged]


def _add_latest_job(connection: Connection, table: Table, group: FailureGroup) -> FailureGroup:
    latest = select(table.c.job_id, table.c.errors, table.c.arguments).where(
        *_CONDITIONS[table],
        _ERROR_TIMES[table] == group.last_at,
        table.c.job_class == group.job_class,
        table.c.error_class == group.error_class,
    )
    if group.fingerprint is not None:
        latest = latest.where(table.c.error_fingerprint == group.fingerprint)
    if (row := connection.execute(latest.limit(1)).first()) is None:
        return group
    message = errors[-1].message if (errors := read_errors(row.errors)) else ""
    return group._replace(job_id=row.job_id, message=message, arguments=row.arguments)
