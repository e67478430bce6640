"""Keyset pagination in index order, so that a page's cost is independent of the job count.

Scheduled jobs are ordered by due time, ended jobs by descending end time, and others as queued.
"""

import math
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Column, Connection, Table, func, select, tuple_

from jobkit.payload import PRIORITIES, to_json
from jobkit.store.connections import Store
from jobkit.store.queries.expressions import force_mysql_index
from jobkit.store.queries.filters import Conditions, JobFilter
from jobkit.store.queries.records import JobRecord, State, to_public_state
from jobkit.store.queries.row_mapping import ResultLoader, build_records, select_job_columns
from jobkit.store.schema import ENDED, AnyRow, AnySelect, history, jobs, skip_index

#: The maximum number of rows that one page scans for matches.
MAX_SCAN_ROWS = 25_000
#: The same for a count, of which a page shows one for each state.
MAX_COUNTED_ROWS = 10_000

type _Position = Sequence[Any]  # Values of a prefix of a scan's keys. Empty at its start.


class Page(NamedTuple):
    records: list[JobRecord]
    #: The start of the next page, if there can be one.
    cursor: str | None
    #: Whether the scan stopped at `MAX_SCAN_ROWS` before the page was full.
    is_truncated: bool = False


@dataclass(frozen=True)
class IndexScan:
    """An index scan over the rows of one stored state in one table."""

    table: Table
    state: str
    keys: tuple[Column[Any], ...]
    index_width: int  # The remaining keys break ties.
    bounds: Conditions  # Evaluated on the index.
    filters: Conditions  # Evaluated on each row.
    descending: bool = False
    index_name: str | None = None  # Without a hint, MySQL scans a state from its end.

    def apply_filters(self, rows: AnySelect) -> AnySelect:
        """Apply the filters, and add the columns that `get_position` reads."""
        return rows.add_columns(*(key.label(None) for key in self.keys)).where(*self.filters)

    def get_position(self, row: AnyRow) -> _Position:
        return row[-len(self.keys) :]

    def apply_order(self, rows: AnySelect, after: _Position, keys: int | None = None) -> AnySelect:
        if self.index_name:
            rows = force_mysql_index(rows, self.table, self.index_name)
        rows = rows.where(*self.bounds, *self._compare_keys(after, self.descending, strictly=True))
        return rows.order_by(*(key.desc() if self.descending else key for key in self.keys[:keys]))

    def find_scan_limit(
        self, connection: Connection, after: _Position, row_count: int
    ) -> _Position:
        """Return the position `row_count` rows after `after`, by an index-only scan."""
        width = self.index_width
        positions = self.apply_order(select(*self.keys[:width]), after[:width], width)
        return tuple(connection.execute(positions.offset(row_count).limit(1)).first() or ())

    def match_up_to(self, position: _Position) -> Conditions:
        return self._compare_keys(position, not self.descending, strictly=False)

    def _compare_keys(self, position: _Position, below: bool, *, strictly: bool) -> Conditions:
        if not position:
            return []
        loose, strict = (operator.le, operator.lt) if below else (operator.ge, operator.gt)
        keys = tuple_(*self.keys[: len(position)])
        # MySQL derives no index range from a tuple comparison.
        return [
            (strict if strictly else loose)(keys, tuple(position)),
            loose(self.keys[0], position[0]),
        ]


def build_index_scans(job_filter: JobFilter) -> Iterator[IndexScan]:
    for state in job_filter.stored_states:
        if job_filter.has_own_index:
            yield from _build_bounded_scans(job_filter, state)
            continue
        if state == "scheduled":
            due, filters = jobs.c.due_at, job_filter.match_any_state(jobs)
            # A suspended workflow can have a due time too.
            bounds: Conditions = [due.is_not(None), skip_index(jobs.c.state) == state]
            yield IndexScan(jobs, state, (due, jobs.c.id), 1, bounds, filters)
            continue
        # A job can be marked finished or cancelled before it is archived.
        bounds = [jobs.c.state == state, *job_filter.match_queue(jobs)]
        filters = [*job_filter.match_time(jobs), *job_filter.match_contents(jobs)]
        yield IndexScan(jobs, state, (jobs.c.queue, jobs.c.priority, jobs.c.id), 3, bounds, filters)
        if state in ENDED:
            bounds = [history.c.state == state, *job_filter.match_time(history)]
            filters = [*job_filter.match_queue(history), *job_filter.match_contents(history)]
            keys = (history.c.finished_at, history.c.job_id)
            yield IndexScan(history, state, keys, 1, bounds, filters, True, "jobkit_history_ended")


def _build_bounded_scans(job_filter: JobFilter, state: str) -> Iterator[IndexScan]:
    for table in (jobs, history) if state in ENDED else (jobs,):
        bounds = [skip_index(table.c.state) == state, *job_filter.match_any_state(table)]
        yield IndexScan(table, state, (table.c.job_id,), 1, bounds, [])


def count_matches(store: Store, job_filter: JobFilter) -> dict[State, tuple[int, bool]]:
    """Return each state's count, and whether it stopped at `MAX_COUNTED_ROWS`."""
    counts, partial_states = Counter[State](), set()
    with store.connect() as connection:
        if job_filter.has_own_index:
            for table in job_filter.tables:
                state = skip_index(table.c.state)
                query = select(state, func.count()).where(*job_filter.match_any_state(table))
                for stored_state, job_count in connection.execute(query.group_by(state)):
                    counts[to_public_state(stored_state)] += job_count
        else:
            for scan in build_index_scans(job_filter):
                limit = scan.find_scan_limit(connection, (), MAX_COUNTED_ROWS)
                conditions = (*scan.bounds, *scan.filters, *scan.match_up_to(limit))
                job_count = connection.execute(select(func.count()).where(*conditions)).scalar_one()
                counts[to_public_state(scan.state)] += job_count
                if limit:
                    partial_states.add(to_public_state(scan.state))
    return {state: (counts[state], state in partial_states) for state in job_filter.states}


def read_page(
    store: Store, job_filter: JobFilter, loader: ResultLoader, size: int, cursor: str | None
) -> Page:
    """Read one page. An invalid `cursor` returns the first page."""
    scans = list(build_index_scans(job_filter))
    first, after = _read_cursor(cursor, scans)
    rows: list[AnyRow] = []
    next_cursor, is_truncated = None, False
    with store.connect() as connection:
        for scan_index, scan in enumerate(scans[first:], first):
            scan_limit = (
                scan.find_scan_limit(connection, after, MAX_SCAN_ROWS) if scan.filters else ()
            )
            query = scan.apply_filters(select_job_columns(scan.table))
            query = query.where(*scan.match_up_to(scan_limit))
            remaining = size - len(rows)
            matches = connection.execute(scan.apply_order(query, after).limit(remaining + 1)).all()
            rows += matches[:remaining]
            if len(matches) > remaining:
                position = scan.get_position(matches[remaining - 1]) if remaining else ()
                next_cursor = to_json([scan_index, position])
                break
            if scan_limit:
                next_cursor, is_truncated = to_json([scan_index, scan_limit]), True
                break
            after = ()
    return Page(build_records(store, rows, loader), next_cursor, is_truncated)


def build_cursor_at(finished_at: float) -> str:
    """Return a cursor for one ended state that starts at the jobs that ended at `finished_at`."""
    return to_json([1, [math.nextafter(finished_at, math.inf)]])


def read_chunks(
    store: Store, scan: IndexScan, rows: AnySelect, size: int
) -> Iterator[Sequence[AnyRow]]:
    """Yield the matching `rows` in chunks, oldest first, with one query for each chunk."""
    scan = replace(scan, descending=False)
    query = scan.apply_filters(rows)
    after: _Position = ()
    while True:
        with store.connect() as connection:
            chunk = connection.execute(scan.apply_order(query, after).limit(size)).all()
        yield chunk
        if len(chunk) < size:
            return
        after = scan.get_position(chunk[-1])


def _read_cursor(cursor: str | None, scans: Sequence[IndexScan]) -> tuple[int, _Position]:
    try:
        scan_index, position = msgspec.json.decode(cursor or "", type=tuple[int, list[Any]])
        keys = scans[scan_index].keys[: len(position)]
        is_valid = all(_is_valid_key(key, value) for key, value in zip(keys, position, strict=True))
    except ValueError, IndexError, RecursionError:
        return 0, ()
    return (scan_index, position) if is_valid and scan_index >= 0 else (0, ())


def _is_valid_key(key: Column[Any], value: Any) -> bool:
    if type(value) is not key.type.python_type:
        return False
    if isinstance(value, str):
        return "\0" not in value
    return bool(abs(value) < 2**63) and (key.name != "priority" or value in PRIORITIES)
