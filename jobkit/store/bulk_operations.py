"""Operations on all jobs that match a filter, in short transactions so that workers continue."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from jobkit.store import maintenance, operations, rescheduling
from jobkit.store.connections import Store
from jobkit.store.queries import pagination
from jobkit.store.queries.filters import JobFilter
from jobkit.store.queries.records import State
from jobkit.store.queries.snapshots import Snapshot
from jobkit.store.schema import AnyRow

CHUNK_SIZE = 2000
# SQLite's write lock has no wait queue: other writers acquire it only while it is free.
_CHUNK_DELAY = 0.025


@dataclass(frozen=True)
class BulkOperation:
    verb: str
    past_participle: str
    #: In lifecycle order, so that a job that changes state during the scan is still visited.
    states: tuple[State, ...]
    #: The default if the filter names no state.
    default_states: tuple[State, ...]
    apply_to_rows: Callable[[Store, Sequence[AnyRow], str], int]

    def apply(self, store: Store, job_filter: JobFilter, snapshot: Snapshot) -> Iterator[int]:
        """Change the jobs of `snapshot` that still match, and yield the count of each chunk.

        Each chunk commits separately.
        """
        states = tuple(state for state in self.states if state in job_filter.states)
        remaining_count = snapshot.job_count
        for scan in pagination.build_index_scans(replace(job_filter, states=states)):
            table = scan.table
            query = job_filter.select_candidates(table)
            query = query.where(*snapshot.match_rows(store, table, states))
            for chunk in pagination.read_chunks(store, scan, query, CHUNK_SIZE):
                if rows := [*filter(job_filter.matches_searches, chunk)][:remaining_count]:
                    changed_count = self.apply_to_rows(store, rows, scan.state)
                    remaining_count -= changed_count
                    yield changed_count
                if not remaining_count:
                    return
                if len(chunk) == CHUNK_SIZE and not store.dialect.is_server:
                    time.sleep(_CHUNK_DELAY)


def _retry_rows(store: Store, rows: Sequence[AnyRow], _: str) -> int:
    return operations.retry_jobs(store, [row.job_id for row in rows])


def _discard_rows(store: Store, rows: Sequence[AnyRow], _: str) -> int:
    return operations.discard_jobs(store, [row.job_id for row in rows])


def _cancel_rows(store: Store, rows: Sequence[AnyRow], _: str) -> int:
    with store.transaction() as connection:
        cancelled_count = operations.mark_cancelled(store, connection, [row.id for row in rows])
    maintenance.archive_cancelled_jobs(store, CHUNK_SIZE)
    return cancelled_count


def build_reschedule_operation(due_at: float = 0) -> BulkOperation:
    """A `due_at` in the past means now."""

    def reschedule_rows(store: Store, rows: Sequence[AnyRow], _: str) -> int:
        job_ids = [row.job_id for row in rows]
        return rescheduling.reschedule_jobs(store, job_ids, max(due_at, store.now()))

    return BulkOperation(
        "reschedule", "rescheduled", ("scheduled",), ("scheduled",), reschedule_rows
    )


def _clear_rows(store: Store, rows: Sequence[AnyRow], state: str) -> int:
    if state == "cancelled":
        maintenance.archive_cancelled_jobs(store, CHUNK_SIZE)  # No dispatcher may be running.
    return operations.delete_ended_jobs(store, [row.job_id for row in rows], state)


_WAITING: tuple[State, ...] = ("scheduled", "blocked", "ready")
_ACTIVE: tuple[State, ...] = (*_WAITING, "running", "suspended")
_NOT_FAILED: tuple[State, ...] = ("finished", "discarded", "cancelled")

RETRY = BulkOperation("retry", "retried", ("failed",), ("failed",), _retry_rows)
DISCARD = BulkOperation(
    "discard", "discarded", (*_WAITING, "suspended", "failed"), ("failed",), _discard_rows
)
CANCEL = BulkOperation("cancel", "cancelled", _ACTIVE, _ACTIVE, _cancel_rows)
CLEAR = BulkOperation("clear", "cleared", (*_NOT_FAILED, "failed"), _NOT_FAILED, _clear_rows)
RUN_NOW = build_reschedule_operation()
OPERATIONS = {each.verb: each for each in (RETRY, DISCARD, CANCEL, CLEAR, RUN_NOW)}
