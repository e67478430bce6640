"""Applies `admission_rules` to blocked jobs, and maintains the holds.

One pass runs at a time, in a short transaction that never waits for a row lock. A job waits in
the queue of one key (`blocked_on`) and keeps the holds that it has acquired. A hold counts until
a pass deletes it, and the same pass admits the key's waiters, so no new job overtakes them.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import (
    BigInteger,
    Connection,
    Integer,
    and_,
    bindparam,
    delete,
    exists,
    func,
    select,
    tuple_,
    update,
)

from jobkit.payload import Limit
from jobkit.store import archive, debounce, pausing
from jobkit.store.admission_rules import (
    READY,
    AdmissionDecision,
    AdmissionState,
    Candidate,
    Hold,
    UniqueKeyHolder,
    read_flow,
)
from jobkit.store.claims import INITIAL_CURSOR, Cursor
from jobkit.store.connections import Store
from jobkit.store.debounce import Arrival
from jobkit.store.dialects.base import Dialect
from jobkit.store.hold_counts import HoldCounter, ScanBounds, find_holders
from jobkit.store.requeue import READY_STATE
from jobkit.store.schema import (
    PAUSED_PREFIX,
    PENDING_ADMISSION,
    WAITING,
    holds,
    jobs,
    pauses,
    skip_index,
    version,
)

PASS_SIZE = 1000
_LOCKED_RETRY_DELAY = 0.05
_COMMIT_LAG = 0.25  # Seconds by which the commit of a hold's release usually follows its `until`.
_SECONDS_PER_ROW = 20e-6

_HAS_ARRIVALS = select(exists().where(jobs.c.blocked_on == PENDING_ADMISSION))

_local_states: WeakKeyDictionary[Store, tuple[ScanBounds, HoldCounter]] = WeakKeyDictionary()


def admit_jobs(store: Store) -> bool:
    """Run one pass. Return False if another pass is in progress."""
    try:
        with store.transaction() as connection:
            started_at = time.monotonic()
            if connection.scalar(_get_statements(store.dialect).lock_admission) is None:
                return False
            made_ready = _AdmissionPass(store, connection, time.monotonic() - started_at).run()
    except BaseException:
        _local_states.pop(store, None)  # It reflects changes that were rolled back.
        raise
    if made_ready:
        store.notify_workers()
    return True


def has_arrivals(store: Store) -> bool:
    """Return whether a job awaits its first decision. It takes no lock."""
    return bool(store.fetch(_HAS_ARRIVALS, {})[0][0])


def record_starts(store: Store, rows: Sequence[int]) -> None:
    """Start the rate windows of `rows`, which are jobs that are still running."""
    with store.connect() as connection:
        archive.release_holds(store, connection, rows, ("rate",))


class _Statements:
    """Cached, because building these statements takes longer than executing them."""

    def __init__(self, dialect: Dialect) -> None:
        job, state = jobs.c, skip_index(jobs.c.state)
        by_row = dialect.match_rows("rows")
        run_columns = (job.errors, job.started_at, job.steps)
        is_new = and_(job.executions == 0, *(column.is_(None) for column in run_columns))
        is_paused = job.queue.in_(select(pauses.c.queue))
        columns = (job["id" if name == "row" else name] for name in Candidate._fields[:-2])
        candidates = select(*columns, is_new, is_paused)
        cursor = tuple_(bindparam("priority", type_=Integer), bindparam("row", type_=BigInteger))
        arrivals = candidates.where(
            job.blocked_on == PENDING_ADMISSION, tuple_(job.priority, job.id) > cursor
        ).order_by(job.priority, job.id)
        is_expired = holds.c.until.between(bindparam("min_expiry"), bindparam("now"))
        expired = select(holds.c.id, holds.c.name, holds.c.until).where(is_expired)
        # The app's transaction can set these states before the job is archived.
        has_ended = state.in_(["finished", "cancelled"])
        is_unstarted = and_(state.in_(WAITING), is_new, job.stop.is_(None))
        holder_columns = (
            job.id,
            job.job_id,
            is_unstarted,
            *job["due_at", "expires_at", "batch_id"],
        )
        lock = select(version.c.version_num).with_for_update(skip_locked=True)

        self.lock_admission = dialect.add_idle_timeout(lock)
        self.expired = expired.order_by(holds.c.until).limit(PASS_SIZE)
        self.delete_holds = delete(holds).where(dialect.build_in_clause(holds.c.id, "rows"))
        self.arrivals = dialect.lock_rows(arrivals.limit(PASS_SIZE), "jobkit_jobs_blocked")
        self.waiters = dialect.lock_rows(candidates.where(by_row, state == "blocked"))
        self.ended_rows = select(job.id).where(by_row, has_ended)
        self.unique_holders = select(*holder_columns).where(by_row, ~has_ended)
        self.make_ready = update(jobs).where(by_row).values(state=READY_STATE, blocked_on=None)
        self.update_job = update(jobs).where(job.id == bindparam("row"))


_get_statements = cache(_Statements)


class _AdmissionPass:
    def __init__(self, store: Store, connection: Connection, round_trip: float) -> None:
        self._store, self._connection, self._now = store, connection, store.now()
        self._round_trip = round_trip
        self._sql, self._execute = _get_statements(store.dialect), connection.execute
        self._admission = AdmissionState(self._now)
        if store not in _local_states:
            _local_states[store] = ScanBounds(), HoldCounter(store.dialect)
        self._bounds, self._counter = _local_states[store]
        self._read_keys: set[str] = set()
        self._recount_delays: dict[str, float] = {}

    def run(self) -> bool:
        """Return whether any job became ready."""
        self._bounds.begin_pass()
        # Delete holds first, so that a job that released one and waits again keeps its position.
        freed_slots, arrivals = self._delete_expired_holds(), self._lock_arrivals()
        if not (freed_slots or arrivals or self._bounds.is_full_scan):
            self._bounds.reset()
            freed_slots, arrivals = self._delete_expired_holds(), self._lock_arrivals()
        freed_slots += pausing.revoke_slots(self._store, self._connection, freed_slots)
        arrivals = debounce.merge_arrivals(self._store, self._connection, arrivals)
        self._read_holds(arrivals)
        heads, read_sizes = self._find_waiters(freed_slots, arrivals)
        waiters = self._lock_waiters(heads)
        self._read_holds(waiters)
        decisions = self._decide([*arrivals, *waiters], heads, read_sizes)
        self._write_decisions(decisions)
        self._advance_hold_bounds()
        return any(decision is READY for _, decision in decisions)

    def _delete_expired_holds(self) -> Counter[str]:
        params = {"min_expiry": self._bounds.min_expiry, "now": self._now}
        if expired := self._execute(self._sql.expired, params).all():
            self._execute(self._sql.delete_holds, {"rows": [hold.id for hold in expired]})
        scanned_until = expired[-1].until if len(expired) == PASS_SIZE else self._now
        self._bounds.min_expiry = scanned_until - _COMMIT_LAG
        return Counter(hold.name for hold in expired)

    def _lock_arrivals(self) -> list[Arrival]:
        bounds, started_at = self._bounds, time.monotonic()
        params = dict(zip(("priority", "row"), bounds.last_arrival, strict=True))
        rows = self._execute(self._sql.arrivals, params).all()
        if bounds.is_full_scan and self._store.dialect.is_server:
            expected = self._round_trip + len(rows) * _SECONDS_PER_ROW
            bounds.record_full_scan(time.monotonic() - started_at - expected)
        if rows:
            bounds.last_arrival = (rows[0].priority, rows[0].id - 1)
        elif bounds.is_full_scan and bounds.is_slow:
            bounds.last_arrival = (0, self._connection.scalar(select(func.max(jobs.c.id))) or 0)
        return [*map(self._read_candidate, rows)]

    def _read_candidate(self, row: Sequence[object]) -> Arrival:
        job = Candidate._make(row)
        flow, find_limit = read_flow(job.flow), self._store.find_current_limit
        flow.limit = flow.limit and find_limit(job.job_class, flow.limit, job.enqueued_at)
        flow.rate = flow.rate and find_limit(job.job_class, flow.rate, job.enqueued_at)
        return job, flow

    def _read_holds(self, candidates: Sequence[Arrival]) -> None:
        admission, dialect = self._admission, self._store.dialect
        limits = [limit for limit in _list_limits(candidates) if limit.key not in self._read_keys]
        keys = {limit.key for limit in limits}
        first_id = self._bounds.get_first_hold_id(keys)
        counts, recount_delays = self._counter.count_holds(self._connection, keys, first_id)
        admission.hold_counts.update(counts)
        self._recount_delays |= recount_delays
        discard_keys = {limit.key for limit in limits if limit.discard}
        if keys_by_row := find_holders(self._connection, dialect, discard_keys, first_id):
            for (row,) in self._execute(self._sql.ended_rows, {"rows": [*keys_by_row]}):
                admission.hold_counts[keys_by_row[row]] -= 1
        unique_keys = {
            flow.unique.key
            for job, flow in candidates
            if flow.unique and job.blocked_on == PENDING_ADMISSION
        }
        self._read_unique_holders(unique_keys)
        self._read_keys |= keys | unique_keys

    def _read_unique_holders(self, keys: Collection[str]) -> None:
        dialect, first_id = self._store.dialect, self._bounds.get_first_hold_id(keys)
        keys_by_row: dict[int, str] = {}
        holders: Sequence[Any] = []
        # A holder that falls due between the two reads gets a new row id, so it is read again.
        while (current := find_holders(self._connection, dialect, keys, first_id)) != keys_by_row:
            keys_by_row = current
            holders = self._execute(self._sql.unique_holders, {"rows": [*keys_by_row]}).all()
            if len(holders) == len(keys_by_row):
                break
        for holder in holders:
            self._admission.unique_holders[keys_by_row[holder.id]].append(UniqueKeyHolder(*holder))

    def _find_waiters(
        self, freed_slots: Counter[str], arrivals: Sequence[Arrival]
    ) -> tuple[dict[Cursor, str], dict[str, int]]:
        """Return the key of each of the first waiters, and how many were requested for each key.

        One more than the freed slots shows whether the limit now has room for further waiters.
        """
        admission = self._admission
        # A waiter with a lower limit can be blocked on a key that has room for an arrival.
        read_sizes = {
            limit.key: 1
            for limit in _list_limits(arrivals)
            if admission.hold_counts[limit.key] and not admission.is_full(limit)
        }
        for key, slot_count in freed_slots.items():
            if not key.startswith(("unique:", "debounce:")):
                read_sizes[key] = slot_count + 1
        keys_by_size = defaultdict(list)
        for key, size in read_sizes.items():
            keys_by_size[size].append(key)
        keys_by_head: dict[Cursor, str] = {}
        for size, keys in keys_by_size.items():
            first_waiters = self._bounds.first_waiters
            start = min(first_waiters.get(key, INITIAL_CURSOR) for key in keys)
            heads = self._read_heads(keys, size, start)
            if start != INITIAL_CURSOR and len(heads) < size * len(keys):
                heads = self._read_heads(keys, size, INITIAL_CURSOR)  # So that none is stranded.
            first_waiters |= {heads[head]: head for head in sorted(heads, reverse=True)}
            keys_by_head |= heads
        return keys_by_head, read_sizes

    def _read_heads(self, keys: Sequence[str], size: int, start: Cursor) -> dict[Cursor, str]:
        is_in_range = tuple_(jobs.c.priority, jobs.c.id) >= start
        heads = self._store.dialect.select_queue_heads(jobs.c.blocked_on, keys, size, is_in_range)
        return {(priority, row): key for row, priority, key in self._execute(select(heads))}

    def _lock_waiters(self, heads: Collection[Cursor]) -> list[Arrival]:
        params = {"rows": [row for _, row in heads]}
        return (
            [*map(self._read_candidate, self._execute(self._sql.waiters, params))] if heads else []
        )

    def _decide(
        self, candidates: Sequence[Arrival], heads: dict[Cursor, str], read_sizes: dict[str, int]
    ) -> list[tuple[Candidate, AdmissionDecision]]:
        admission, decisions = self._admission, []
        by_position = {(job.priority, job.row): (job, flow) for job, flow in candidates}
        visit_counts: Counter[str] = Counter()
        for position in sorted(by_position.keys() | heads.keys()):
            if candidate := by_position.get(position):
                decisions.append((candidate[0], admission.decide_admission(*candidate)))
            if (key := heads.get(position)) is None or key in admission.closed_keys:
                continue
            visit_counts[key] += 1
            if not candidate:  # The app has locked it to cancel it. Reserve its slot and retry.
                admission.add_wakeup(key, _LOCKED_RETRY_DELAY)
            if visit_counts[key] == read_sizes[key]:  # More can be waiting. Read twice as many.
                admission.closed_keys.add(key)
                for _ in range(min(2 * read_sizes[key], PASS_SIZE) if candidate else 0):
                    admission.add_wakeup(key)
        for key in admission.closed_keys & self._recount_delays.keys():
            admission.add_wakeup(key, self._recount_delays[key])
        return decisions

    def _write_decisions(self, decisions: Sequence[tuple[Candidate, AdmissionDecision]]) -> None:
        store, connection = self._store, self._connection
        if new_holds := self._admission.new_holds:
            columns = dict(zip(Hold._fields, zip(*new_holds, strict=True), strict=True))
            store.dialect.insert_many(connection, holds, columns)
        if ready := [job.row for job, decision in decisions if decision is READY]:
            self._execute(self._sql.make_ready, {"rows": ready})
        moved = [
            (job, d) for job, d in decisions if d is not READY and d.blocked_on != job.blocked_on
        ]
        if moved:
            self._execute(
                self._sql.update_job, [{"row": job.row, **d._asdict()} for job, d in moved]
            )
        # A job that waited for its rate limit still holds its concurrency slot.
        paused = [job.row for job, d in moved if d.blocked_on == PAUSED_PREFIX + job.queue]
        archive.release_holds(store, connection, paused, ("limit",))
        discarded = [
            archive.TerminalJob(job.row, decision.state, job.flow, job.batch_id)
            for job, decision in moved
            if decision.state == "discarded"
        ]
        archive.archive_jobs(store, connection, discarded)

    def _advance_hold_bounds(self) -> None:
        if self._bounds.is_slow:
            keys = self._read_keys - self._recount_delays.keys()
            first_id = self._bounds.get_first_hold_id(keys)
            for key, _, min_id in self._counter.read_counts(self._connection, keys, first_id):
                self._bounds.first_hold_ids[key] = min_id


def _list_limits(candidates: Sequence[Arrival]) -> list[Limit]:
    return [limit for _, flow in candidates for limit in (flow.limit, flow.rate) if limit]
