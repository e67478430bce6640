"""Assigns ready jobs to workers.

A claim is the worker's id on the job's row, and every later write is fenced by that id. A worker
that is declared dead is deregistered permanently, so it can neither claim nor finish a job.
"""

from collections.abc import Collection, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    BigInteger,
    CompoundSelect,
    Connection,
    Double,
    Integer,
    Update,
    bindparam,
    exists,
    literal,
    null,
    or_,
    select,
    tuple_,
    union_all,
    update,
)

from jobkit.payload import Payload, StopReason
from jobkit.store.connections import Store
from jobkit.store.dialects.base import MAX_CLAIM_SIZE, ClaimFunction, Dialect, Parameters
from jobkit.store.precompiled import execute_precompiled
from jobkit.store.requeue import READY_STATE
from jobkit.store.schema import (
    PENDING_ADMISSION,
    Condition,
    holds,
    jobs,
    pauses,
    processes,
    skip_index,
)

type ClaimableState = Literal["ready", "isolated"]
type Cursor = tuple[int, int]  # The priority and the row of the last job claimed.

INITIAL_CURSOR: Cursor = (-(2**31), 0)
_STORED_STATES = {"ready": ("ready", "fair"), "isolated": ("isolated",)}

get_cursor = attrgetter("priority", "row")


class ReadyQueues(NamedTuple):
    queues: list[str]  # Unpaused queues that have a claimable job.
    fair_queues: list[str]  # The subset that has jobs with a share key.
    admission_due: bool


def find_ready_queues(store: Store, state: ClaimableState = "ready") -> ReadyQueues:
    rows = store.fetch(_select_queues(store.dialect, state), {"now": store.now()})
    names = dict.fromkeys(name for name, _ in rows)
    fair_queues = [name for name, is_fair in rows if is_fair]
    return ReadyQueues([name for name in names if name is not None], fair_queues, None in names)


@cache
def _select_queues(dialect: Dialect, state: ClaimableState) -> CompoundSelect[Any]:
    parts = []
    for stored_state in _STORED_STATES[state]:
        queues = dialect.select_queues(literal(stored_state))
        is_unpaused = queues.selected_columns.queue.not_in(select(pauses.c.queue))
        parts.append(queues.add_columns(literal(stored_state == "fair")).where(is_unpaused))
    return union_all(*parts, select(null(), null()).where(match_admission_due()))


def match_admission_due() -> Condition:
    """Requires the bind parameter `now`."""
    expired = holds.c.until <= bindparam("now", type_=Double)
    return or_(exists().where(jobs.c.blocked_on == PENDING_ADMISSION), exists().where(expired))


def claim_jobs(
    store: Store, worker_id: int, queue: str, limit: int, after: Cursor, state: ClaimableState
) -> list[Payload]:
    """Claim up to `limit` jobs of `queue` in order.

    Starting at the cursor `after` skips dead index entries that an old snapshot retains.
    """
    params = {"name": queue, "after_priority": after[0], "after_row": after[1]}
    params |= {"worker": worker_id, "limit": limit, "from_state": state}
    return _run_claim(_build_queue_claim(store.dialect), store, params)


def claim_rows(
    store: Store, worker_id: int, rows: Sequence[int], limit: int, state: ClaimableState = "ready"
) -> list[Payload]:
    """Claim the first `limit` jobs among `rows` that are still claimable."""
    params = {"rows": list(rows), "worker": worker_id, "limit": limit}
    return _run_claim(_build_row_claim(store.dialect, state), store, params)


def is_full_claim(payloads: Sequence[Payload], limit: int) -> bool:
    """Whether the claim can have stopped at `limit` or at `MAX_CLAIM_SIZE`."""
    if len(payloads) == limit:
        return True
    return 4 * sum([len(payload.arguments) for payload in payloads]) >= MAX_CLAIM_SIZE  # UTF-8.


def _run_claim(claim: ClaimFunction, store: Store, params: Parameters) -> list[Payload]:
    return sorted(claim(store, params | {"now": store.now()}), key=get_cursor)


@cache
def _build_queue_claim(dialect: Dialect) -> ClaimFunction:
    after = tuple_(
        bindparam("after_priority", type_=Integer), bindparam("after_row", type_=BigInteger)
    )
    return _build_claim(
        dialect,
        "jobkit_jobs_line",
        jobs.c.state == bindparam("from_state"),
        jobs.c.queue == bindparam("name"),
        ~exists().where(pauses.c.queue == bindparam("name")),
        tuple_(jobs.c.priority, jobs.c.id) > after,
    )


@cache
def _build_row_claim(dialect: Dialect, state: ClaimableState) -> ClaimFunction:
    is_claimable = or_(*(skip_index(jobs.c.state) == stored for stored in _STORED_STATES[state]))
    is_unpaused = jobs.c.queue.not_in(select(pauses.c.queue))
    return _build_claim(dialect, "PRIMARY", dialect.match_rows("rows"), is_claimable, is_unpaused)


def _build_claim(dialect: Dialect, index: str, *where: Condition) -> ClaimFunction:
    worker = bindparam("worker", type_=BigInteger)
    is_registered = exists().where(processes.c.id == worker)
    first = select(jobs.c.id).where(is_registered, *where).order_by(jobs.c.priority, jobs.c.id)
    candidates = dialect.lock_rows(first.limit(bindparam("limit", type_=Integer)), index)
    changes = {"state": "running", "worker_id": worker, "started_at": bindparam("now")}
    return dialect.build_claim_function(candidates, changes)


def release_claims(store: Store, worker_id: int, rows: Collection[int]) -> list[int]:
    """Release unstarted claims. Return the rows that were locked, for the caller to retry."""
    is_owner = (jobs.c.worker_id == worker_id, skip_index(jobs.c.state) == "running")
    claimed = select(jobs.c.id).where(store.dialect.match_rows(list(rows)), *is_owner)
    with store.transaction() as connection:
        if unlocked := connection.scalars(store.dialect.lock_rows(claimed)).all():
            release = update(jobs).where(store.dialect.match_rows(unlocked))
            connection.execute(release.values(state=READY_STATE, worker_id=None, started_at=None))
        locked = list(connection.scalars(claimed))
    store.notify_workers()
    return locked


def find_claimed_rows(store: Store, worker_id: int) -> Sequence[int]:
    claimed = select(jobs.c.id).where(
        jobs.c.state.in_(["running", "finished"]), jobs.c.worker_id == worker_id
    )
    with store.connect() as connection:
        return connection.scalars(claimed).all()


def find_stop_requests(store: Store, rows: Sequence[int]) -> dict[int, StopReason]:
    requests = select(jobs.c.id, jobs.c.stop).where(store.dialect.match_rows(rows))
    with store.connect() as connection:
        return dict(connection.execute(requests.where(jobs.c.stop.is_not(None))).all())


def write_fenced(
    store: Store, worker_id: int, row: int, app_connection: Connection | None = None, **changes: Any
) -> bool:
    """Update a running job. Return False if `worker_id` lost the claim or the row is locked."""
    params: Parameters = {"row": row, "worker": worker_id}
    for name, value in changes.items():
        params[f"new_{name}"] = store.escape_json(value) if type(value) is str else value
    # Do not wait: the request that locked this row may be waiting for this job's locks.
    must_lock = app_connection is not None and store.dialect.is_server
    locks_in_update = must_lock and store.dialect.can_lock_in_subquery
    statement = _build_fenced_update(tuple(changes), locks_in_update)
    with store.convert_errors(app_connection) if app_connection else store.connect() as connection:
        execute = partial(execute_precompiled, connection, schema=store.schema, params=params)
        if must_lock and not locks_in_update and execute(_LOCK_ROW).scalar() is None:
            return False
        # Without the client flag FOUND_ROWS, MySQL does not count a row that stays the same.
        return bool(execute(statement).rowcount) or execute(_LOCK_FENCED_ROW).scalar() is not None


_LOCK_ROW = select(jobs.c.id).where(jobs.c.id == bindparam("row")).with_for_update(skip_locked=True)
_FENCE = (jobs.c.worker_id == bindparam("worker"), skip_index(jobs.c.state) == "running")
_LOCK_FENCED_ROW = _LOCK_ROW.where(*_FENCE)


@cache
def _build_fenced_update(columns: tuple[str, ...], skips_locked: bool) -> Update:
    row = _LOCK_ROW.correlate(None).scalar_subquery() if skips_locked else bindparam("row")
    changes: Parameters = {name: bindparam(f"new_{name}", None) for name in columns}
    return update(jobs).where(jobs.c.id == row, *_FENCE).values(changes)
