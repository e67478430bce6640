"""Pausing queues. The limited jobs of a paused queue give up their slots to other queues.

They wait on the key `paused:<queue>`. Pausing and resuming insert a wake-up for that key, which
is safe in the app's transaction, and the next admission pass moves the jobs.
"""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy import Connection, delete, insert, literal, or_, select, update

from jobkit.store.admission_rules import Hold, read_flow, waits_while_paused
from jobkit.store.connections import Store
from jobkit.store.schema import PAUSED_PREFIX, READY_STATES, holds, jobs, pauses, skip_index

_IS_OPEN_SLOT = holds.c.until.is_(None) & or_(
    holds.c.name.like("limit:%"), holds.c.name.like("rate:%")
)
# Seconds after which workers have released the jobs that they had claimed but not started.
_RELEASE_DELAY = 1.0


def add_wakeups(store: Store, connection: Connection, queue: str, *, is_pause: bool) -> None:
    delays = (0, _RELEASE_DELAY) if is_pause else (0,)
    wakeups = [Hold(0, PAUSED_PREFIX + queue, until=store.now() + delay) for delay in delays]
    connection.execute(insert(holds), [wakeup._asdict() for wakeup in wakeups])


def wake_resumed_queues(store: Store) -> None:
    """For queues that the previous release resumed, since it inserts no wake-up."""
    # The range of strings that start with the prefix.
    has_prefix = jobs.c.blocked_on.between(PAUSED_PREFIX, PAUSED_PREFIX[:-1] + ";")
    query = select(jobs.c.queue).where(has_prefix, jobs.c.queue.not_in(select(pauses.c.queue)))
    with store.connect() as connection:
        for queue in connection.scalars(query.distinct()).all():
            add_wakeups(store, connection, queue, is_pause=False)


def revoke_slots(store: Store, connection: Connection, keys: Iterable[str]) -> Counter[str]:
    """Block the waiting slot holders of the paused queues among `keys`. Return the freed slots."""
    queues = [key.removeprefix(PAUSED_PREFIX) for key in keys if key.startswith(PAUSED_PREFIX)]
    dialect = store.dialect
    if queues:
        queues = [*connection.scalars(select(pauses.c.queue).where(pauses.c.queue.in_(queues)))]
    if not queues:
        return Counter()
    holder_rows = connection.scalars(select(holds.c.job_row).where(_IS_OPEN_SLOT)).all()
    holders = select(jobs.c.id, jobs.c.flow).where(
        dialect.match_rows(holder_rows),
        skip_index(jobs.c.queue).in_(queues),
        skip_index(jobs.c.state).in_([*READY_STATES, "blocked"]),
    )
    locked = connection.execute(dialect.lock_rows(holders))
    rows = [row for row, flow in locked if waits_while_paused(read_flow(flow))]
    if not rows:
        return Counter()
    is_revoked = (dialect.build_in_clause(holds.c.job_row, rows), _IS_OPEN_SLOT)
    freed_slots = Counter(connection.scalars(select(holds.c.name).where(*is_revoked)))
    connection.execute(delete(holds).where(*is_revoked))
    changes = {"state": "blocked", "blocked_on": literal(PAUSED_PREFIX) + jobs.c.queue}
    connection.execute(update(jobs).where(dialect.match_rows(rows)).values(changes))
    return freed_slots
