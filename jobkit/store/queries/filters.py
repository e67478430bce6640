"""Job filters, as SQL conditions on the jobs table or the history."""

from dataclasses import dataclass
from functools import reduce
from operator import add

from sqlalchemy import ColumnElement, Table, func, or_, select

from jobkit.store.queries.expressions import force_mysql_index
from jobkit.store.queries.records import STATES, State
from jobkit.store.queries.search import Search
from jobkit.store.schema import ENDED, READY_STATES, AnyRow, AnySelect, history, jobs, skip_index
from jobkit.utils.text import replace_unstorable_characters

type Conditions = list[ColumnElement[bool]]


@dataclass(frozen=True, kw_only=True)
class JobFilter:
    """A job must match every field that is set."""

    states: tuple[State, ...] = STATES
    queue: str | None = None
    #: Alternatives. A name without a dot matches in any module, unless `exact` is set.
    job_classes: tuple[str, ...] = ()
    #: The class of the latest error, matched like `job_classes`. "" matches jobs with no error.
    error: str | None = None
    exact: bool = False
    #: The `error_fingerprint` of the latest error.
    fingerprint: int | None = None
    #: Match only jobs that have had an error. In a waiting state, these wait for a retry.
    has_error: bool = False
    batch_id: str | None = None
    share_key: str | None = None
    #: Bounds on the end time, the due time of a scheduled job, or else the enqueue time.
    since: float | None = None
    until: float | None = None
    #: Match only jobs that were created before the job with this id.
    before_id: str | None = None
    #: SQL selects only their candidates. Pass each selected row to `matches_searches`.
    searches: tuple[Search, ...] = ()

    @property
    def has_own_index(self) -> bool:
        """Whether an index finds the matches faster than a scan of their state."""
        return self.batch_id is not None or any(search.is_indexed for search in self.searches)

    def select_candidates(self, table: Table) -> AnySelect:
        """Select `id`, `job_id` and what `matches_searches` reads. It adds no condition."""
        texts = [table.c.arguments, table.c.errors] if self.searches else []
        rows = select(table.c.id, table.c.job_id, *texts)
        if table is history and any(search.is_indexed for search in self.searches):
            return force_mysql_index(rows, history, "jobkit_history_record")
        return rows

    def matches_searches(self, row: AnyRow) -> bool:
        """`row` comes from `select_candidates`."""
        return all(search.matches(row.arguments, row.errors) for search in self.searches)

    @property
    def tables(self) -> list[Table]:
        return [jobs, history] if {*self.states} & {*ENDED} else [jobs]

    @property
    def stored_states(self) -> list[str]:
        return [stored for state in self.states for stored in get_stored_states(state)]

    def build_count_expression(self) -> ColumnElement[int]:
        counts: list[ColumnElement[int]] = [
            select(func.count()).where(*self.match_all(table)).scalar_subquery()
            for table in self.tables
        ]
        return reduce(add, counts)

    def match_all(self, table: Table) -> Conditions:
        states = self.stored_states
        # A search of most states is faster as one table scan than through the state's index.
        is_search = self.has_own_index or (self.searches and len(states) > len(ENDED))
        state = skip_index(table.c.state) if is_search else table.c.state
        # SQLite uses the partial index of failures for `=`, but not for `IN`.
        in_state = state == states[0] if len(states) == 1 else state.in_(states)
        return [in_state, *self.match_any_state(table)]

    def match_any_state(self, table: Table) -> Conditions:
        """Omit the state condition, for callers that choose its form to select an index."""
        return [*self.match_queue(table), *self.match_time(table), *self.match_contents(table)]

    def match_queue(self, table: Table) -> Conditions:
        return (
            []
            if self.queue is None
            else [table.c.queue == replace_unstorable_characters(self.queue)]
        )

    def match_time(self, table: Table) -> Conditions:
        if table is history:
            timestamp: ColumnElement[float] = history.c.finished_at
        else:
            timestamp = func.coalesce(jobs.c.due_at, jobs.c.enqueued_at)
        return [
            *([] if self.since is None else [timestamp >= self.since]),
            *([] if self.until is None else [timestamp <= self.until]),
        ]

    def match_contents(self, table: Table) -> Conditions:
        conditions = []
        if self.job_classes:
            conditions.append(
                or_(*(self._match_name(table.c.job_class, name) for name in self.job_classes))
            )
        if self.error is not None:
            column = table.c.error_class
            conditions.append(
                self._match_name(column, self.error) if self.error else column.is_(None)
            )
        if self.fingerprint is not None:
            conditions.append(table.c.error_fingerprint == self.fingerprint)
        if self.share_key is not None:
            conditions.append(table.c.share_key == replace_unstorable_characters(self.share_key))
        if self.has_error:
            conditions.append(table.c.error_class.is_not(None))
        if self.before_id is not None:
            conditions.append(table.c.job_id < replace_unstorable_characters(self.before_id))
        if self.batch_id is not None:
            conditions.append(table.c.batch_id == replace_unstorable_characters(self.batch_id))
        return conditions + [search.match_candidates(table) for search in self.searches]

    def _match_name(self, column: ColumnElement[str], name: str) -> ColumnElement[bool]:
        name = replace_unstorable_characters(name)
        if self.exact or "." in name:
            return column == name
        # Not LIKE, which ignores case on SQLite.
        suffix = func.substr(column, func.char_length(column) - len(name))
        return (column == name) | (suffix == f".{name}")


def get_stored_states(state: State) -> tuple[str, ...]:
    return (*(s for s in READY_STATES if s != "ready"), "ready") if state == "ready" else (state,)
