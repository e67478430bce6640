"""Store-wide statistics, cheap enough to query every few seconds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection, ScalarSelect, case, func, select

from jobkit.store.connections import Store
from jobkit.store.queries.records import STATES, State, to_public_state
from jobkit.store.schema import ENDED, READY_STATES, history, jobs, pauses, skip_index

#: Ended jobs are counted up to this many in each state.
COUNT_CAP = 100_000
# The longest wait is sampled from this many jobs at each queue's head, and its oldest row.
_SAMPLE_SIZE = 20
_MAX_SAMPLED_QUEUES = 200

RETRYING = (
    jobs.c.error_class.is_not(None),
    skip_index(jobs.c.state).in_(["scheduled", "blocked", *READY_STATES]),
)


@dataclass
class QueueStatistics:
    counts: Counter[State] = field(default_factory=Counter)
    paused: bool = False
    #: The due time of the job that has been ready for longest.
    waiting_since: float | None = None


class StoreStatistics(NamedTuple):
    #: For an ended state, a count above `COUNT_CAP` is a lower bound.
    counts: dict[State, int]
    queues: dict[str, QueueStatistics]

    def get_capped_count(self, state: State) -> tuple[int, bool]:
        """Return the count, and whether it is only a lower bound."""
        is_capped = state in ENDED and self.counts[state] > COUNT_CAP
        return COUNT_CAP if is_capped else self.counts[state], is_capped


def _count_ended(state: str) -> ScalarSelect[int]:
    capped = select(history.c.state).where(history.c.state == state).limit(COUNT_CAP + 1)
    return select(func.count()).select_from(capped.subquery()).scalar_subquery()


_ENDED_COUNTS = select(*map(_count_ended, ENDED))
_QUEUE_COUNTS = select(jobs.c.state, jobs.c.queue, func.count(), func.min(jobs.c.id)).group_by(
    jobs.c.state, jobs.c.queue
)


def collect_statistics(store: Store) -> StoreStatistics:
    queues: defaultdict[str, QueueStatistics] = defaultdict(QueueStatistics)
    counts = dict.fromkeys(STATES, 0)
    oldest_rows: dict[str, int] = {}
    with store.connect() as connection:
        for stored, queue, job_count, oldest in connection.execute(_QUEUE_COUNTS):
            counts[to_public_state(stored)] += job_count
            queues[queue].counts[to_public_state(stored)] += job_count
            if stored in READY_STATES:
                oldest_rows[queue] = min(oldest, oldest_rows.get(queue, oldest))
        for stored, job_count in zip(ENDED, connection.execute(_ENDED_COUNTS).one(), strict=True):
            counts[to_public_state(stored)] += job_count
        for queue in connection.scalars(select(pauses.c.queue)):
            queues[queue].paused = True
        by_backlog = sorted(oldest_rows, key=lambda name: -queues[name].counts["ready"])
        if sampled := {name: oldest_rows[name] for name in by_backlog[:_MAX_SAMPLED_QUEUES]}:
            for queue, since in _find_waiting_since(store, connection, sampled):
                queues[queue].waiting_since = since
    return StoreStatistics(counts, dict(queues))


def _find_waiting_since(
    store: Store, connection: Connection, oldest_rows: dict[str, int]
) -> Sequence[tuple[str, float]]:
    ready = jobs.c.state == "ready"
    heads = store.dialect.select_queue_heads(jobs.c.queue, list(oldest_rows), _SAMPLE_SIZE, ready)
    rows = [*oldest_rows.values(), *connection.scalars(select(heads.c.id))]
    delayed = jobs.c.scheduled_at > jobs.c.enqueued_at
    due = case((delayed, jobs.c.scheduled_at), else_=jobs.c.enqueued_at)
    # The time at which a workflow or an interrupted job became ready again is not stored.
    has_due_time = jobs.c.steps.is_(None)
    earliest = select(jobs.c.queue, func.min(due)).where(
        store.dialect.match_rows(rows), has_due_time
    )
    return connection.execute(earliest.group_by(jobs.c.queue)).all()


def count_failed_jobs(store: Store) -> int:
    """Count up to `COUNT_CAP` + 1."""
    with store.connect() as connection:
        return connection.execute(select(_count_ended("failed"))).scalar_one()


def count_retrying_jobs(store: Store) -> dict[str, int]:
    """Count, by job class, the jobs that had an error and wait for another attempt."""
    query = select(jobs.c.job_class, func.count()).where(*RETRYING).group_by(jobs.c.job_class)
    with store.connect() as connection:
        return dict(connection.execute(query).all())
