"""The result of `kit.query`: any number of jobs, oldest first, in bounded memory."""

from collections.abc import Iterator, Sequence
from itertools import batched, islice
from operator import attrgetter
from typing import overload

from sqlalchemy import select, union_all

from jobkit.store.connections import Store
from jobkit.store.queries.filters import JobFilter
from jobkit.store.queries.records import JobRecord
from jobkit.store.queries.row_mapping import ResultLoader, build_records, select_job_columns
from jobkit.store.schema import history, jobs, skip_index

CHUNK_SIZE = 1000
_get_job_id = attrgetter("job_id")


class JobList(Sequence[JobRecord]):
    """A sequence of jobs. Up to 1,000 are read eagerly; larger results are read on demand.

    Iteration follows the immutable job ids. So it yields no job twice, and omits none that matches
    throughout, despite concurrent changes by workers or by the loop's body.
    """

    def __init__(self, store: Store, job_filter: JobFilter, loader: ResultLoader) -> None:
        self._store, self._filter, self._loader = store, job_filter, loader
        heads = (
            job_filter.select_candidates(t).where(*job_filter.match_all(t))
            for t in job_filter.tables
        )
        # MySQL reads each branch of a union in full, so each needs a limit of its own.
        query = union_all(*(select(head.limit(CHUNK_SIZE + 1).subquery()) for head in heads))
        with store.connect() as connection:
            rows = connection.execute(query).all()
        self._records: list[JobRecord] | None = None
        if len(rows) <= CHUNK_SIZE:
            job_ids = sorted(row.job_id for row in rows if job_filter.matches_searches(row))
            self._records = list(self._read_jobs(iter(job_ids)))

    def __bool__(self) -> bool:
        if self._records is None and self._filter.searches:
            return any(self._scan_ids())
        return self._records != []

    def __len__(self) -> int:
        if self._records is not None:
            return len(self._records)
        if self._filter.searches:
            return sum(1 for _ in self._scan_ids())
        with self._store.connect() as connection:
            return connection.execute(select(self._filter.build_count_expression())).scalar_one()

    def __iter__(self) -> Iterator[JobRecord]:
        return self._read_jobs(self._scan_ids()) if self._records is None else iter(self._records)

    def __reversed__(self) -> Iterator[JobRecord]:
        if self._records is None:
            return self._read_jobs(self._scan_ids(descending=True))
        return reversed(self._records)

    @overload
    def __getitem__(self, index: int) -> JobRecord: ...
    @overload
    def __getitem__(self, index: slice) -> list[JobRecord]: ...
    def __getitem__(self, index: int | slice) -> JobRecord | list[JobRecord]:
        if self._records is not None:
            return self._records[index]
        if isinstance(index, slice):
            return self._read_slice(index)
        skipped = ~index if index < 0 else index
        job_ids = islice(self._scan_ids(descending=index < 0), skipped, skipped + 1)
        for record in self._read_jobs(job_ids):
            return record
        raise IndexError(f"There is no job at index {index}.")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | JobList):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=False))

    def __repr__(self) -> str:
        is_lazy = self._records is None
        return f"<JobList of over {CHUNK_SIZE:,} jobs>" if is_lazy else repr(self._records)

    def read_newest(self, limit: int) -> list[JobRecord]:
        """Return up to `limit` jobs, newest first, and read no other job's record."""
        if self._records is not None:
            return self._records[::-1][:limit]
        return list(self._read_jobs(islice(self._scan_ids(descending=True), limit)))

    def _read_slice(self, requested: slice) -> list[JobRecord]:
        length = len(self)
        indexes = range(length)[requested]
        if not indexes:
            return []
        low, high = sorted((indexes[0], indexes[-1]))
        descending = low > length - high  # Start from the nearer end.
        start, stop = (length - 1 - high, length - low) if descending else (low, high + 1)
        job_ids = islice(self._scan_ids(descending), start, stop, abs(indexes.step))
        records = list(self._read_jobs(job_ids))
        return records if descending == (indexes.step < 0) else records[::-1]

    def _scan_ids(self, descending: bool = False) -> Iterator[str]:
        """Yield the id of each match. Ids ascend with creation time."""
        job_filter, last_id = self._filter, None
        while True:
            heads = []
            for table in job_filter.tables:
                job_id = table.c.job_id
                head = job_filter.select_candidates(table).where(
                    skip_index(table.c.state).in_(job_filter.stored_states),
                    *job_filter.match_any_state(table),
                )
                if last_id:
                    head = head.where(job_id < last_id if descending else job_id > last_id)
                head = head.order_by(job_id.desc() if descending else job_id).limit(CHUNK_SIZE)
                heads.append(select(head.subquery()))
            with self._store.connect() as connection:
                rows = connection.execute(union_all(*heads)).all()
            chunk = sorted(rows, key=_get_job_id, reverse=descending)[:CHUNK_SIZE]
            yield from (row.job_id for row in chunk if job_filter.matches_searches(row))
            if len(chunk) < CHUNK_SIZE:
                return
            last_id = chunk[-1].job_id

    def _read_jobs(self, job_ids: Iterator[str]) -> Iterator[JobRecord]:
        """Yield the records of `job_ids`, except those that have left the filter's states."""
        for chunk in batched(job_ids, CHUNK_SIZE, strict=False):
            records = read_jobs(self._store, chunk, self._loader)
            yield from (record for record in records if record.state in self._filter.states)


def read_jobs(store: Store, job_ids: Sequence[str], loader: ResultLoader) -> list[JobRecord]:
    """Return the records that exist, in the order of `job_ids`."""
    queries = (
        select_job_columns(table).where(store.dialect.build_in_clause(table.c.job_id, job_ids))
        for table in (jobs, history)
    )
    with store.connect() as connection:
        rows = {row.job_id: row for row in connection.execute(union_all(*queries))}
    return build_records(store, [rows[job_id] for job_id in job_ids if job_id in rows], loader)
