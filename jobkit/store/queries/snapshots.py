"""The jobs that matched a filter at one time, so that an operation changes no job beyond them."""

from collections.abc import Collection, Iterator
from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import Table, func, select, union_all

from jobkit.store.connections import Store
from jobkit.store.queries.filters import JobFilter
from jobkit.store.queries.job_list import JobList
from jobkit.store.queries.records import State
from jobkit.store.schema import Condition, history, jobs

#: A snapshot of more jobs holds only upper bounds, so that it fits in a form field.
MAX_JOB_IDS = 2000

type _JobId = Annotated[str, Meta(pattern=r"^[ -~]{1,36}\Z")]


class Snapshot(Struct, array_like=True, frozen=True):
    job_count: Annotated[int, Meta(ge=0)]
    taken_at: float
    max_row_id: Annotated[int, Meta(ge=0, le=2**62)]
    max_finished_at: float
    job_ids: Annotated[list[_JobId], Meta(max_length=MAX_JOB_IDS)] | None

    def match_rows(
        self, store: Store, table: Table, states: Collection[State]
    ) -> Iterator[Condition]:
        """Exclude the jobs that entered `states`, or entered them again, after the snapshot."""
        if self.job_ids is not None:
            yield store.dialect.build_in_clause(table.c.job_id, self.job_ids)
        if table is history:
            yield history.c.finished_at <= self.max_finished_at
            return
        if "running" not in states:
            yield func.coalesce(jobs.c.started_at, 0) <= self.taken_at
        if self.job_ids is None:
            if "scheduled" not in states:
                yield func.coalesce(jobs.c.scheduled_at, 0) <= self.taken_at
            is_old = jobs.c.id <= self.max_row_id
            # A job gets a new row id when it falls due.
            has_moved = jobs.c.scheduled_at.is_not(None) & (jobs.c.enqueued_at <= self.taken_at)
            yield is_old | has_moved if "scheduled" in states and len(states) > 1 else is_old


def take_snapshot(store: Store, job_filter: JobFilter) -> Snapshot:
    taken_at, job_ids = store.now(), None
    last_end_times = (
        select(func.max(history.c.finished_at)).where(history.c.state == state).scalar_subquery()
        for state in job_filter.states
    )
    summary = select(
        job_filter.build_count_expression(),
        select(func.max(jobs.c.id)).scalar_subquery(),
        *last_end_times,
    )
    candidates = (
        job_filter.select_candidates(t).where(*job_filter.match_all(t)) for t in job_filter.tables
    )
    with store.connect() as connection:
        job_count, max_row_id, *end_times = connection.execute(summary).one()
        if job_count <= MAX_JOB_IDS:
            rows = connection.execute(union_all(*candidates).limit(MAX_JOB_IDS))
            job_ids = [row.job_id for row in rows if job_filter.matches_searches(row)]
            job_count = len(job_ids)
    if job_ids is None and job_filter.searches:
        job_count = len(JobList(store, job_filter, str))
    max_finished_at = max(end_time or 0 for end_time in end_times)
    return Snapshot(job_count, taken_at, max_row_id or 0, max_finished_at, job_ids)
