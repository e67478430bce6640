"""Admission rules: unique constraint, concurrency limit, then rate limit. No SQL."""

from collections import Counter, defaultdict
from typing import NamedTuple

import msgspec

from jobkit.payload import Flow, Limit, UniqueConstraint
from jobkit.store.schema import PAUSED_PREFIX, PENDING_ADMISSION
from jobkit.workflow_history import can_merge


class Candidate(NamedTuple):
    """A blocked job. Candidates sort in admission order."""

    priority: int
    row: int
    job_id: str
    job_class: str
    queue: str
    flow: str | None
    batch_id: str | None
    blocked_on: str
    enqueued_at: float
    scheduled_at: float | None
    expires_at: float | None
    is_new: bool  # Never started. Only a new job can be discarded.
    is_paused: bool


class UniqueKeyHolder(NamedTuple):
    row: int
    job_id: str
    is_unstarted: bool
    due_at: float | None
    expires_at: float | None
    batch_id: str | None


class Hold(NamedTuple):
    """A hold of no job is a wake-up: when it expires, admission visits the key's waiters."""

    job_row: int
    name: str
    lingers: float = 0
    until: float | None = None


class AdmissionDecision(NamedTuple):
    state: str
    blocked_on: str | None = None
    due_at: float | None = None
    duplicate_of: str | None = None


READY = AdmissionDecision("ready")

_decode_flow = msgspec.json.Decoder(Flow).decode


def read_flow(stored: str | None) -> Flow:
    try:
        return _decode_flow(stored or "{}")
    except msgspec.DecodeError:  # One corrupt row must not stop the admission of other jobs.
        return Flow()


def waits_while_paused(flow: Flow) -> bool:
    """Whether the job's slots could serve other queues. `discard` relies on a slot being held."""
    return bool(flow.rate or (flow.limit and not flow.limit.discard))


class AdmissionState:
    """The holds on a set of keys. Each decision can add holds."""

    def __init__(self, now: float) -> None:
        self._now = now
        self.hold_counts: Counter[str] = Counter()
        self.unique_holders: defaultdict[str, list[UniqueKeyHolder]] = defaultdict(list)
        self.new_holds: list[Hold] = []
        #: Keys with a waiter that later candidates must not overtake, whatever their own limit.
        self.closed_keys: set[str] = set()

    def add_hold(self, hold: Hold) -> None:
        self.hold_counts[hold.name] += 1
        self.new_holds.append(hold)

    def add_wakeup(self, key: str, delay: float = 0) -> None:
        self.add_hold(Hold(0, key, until=self._now + delay))

    def decide_admission(self, job: Candidate, flow: Flow) -> AdmissionDecision:
        if job.blocked_on == PENDING_ADMISSION and (decision := self._decide_on_arrival(job, flow)):
            return decision
        pause_key = PAUSED_PREFIX + job.queue
        if (job.is_paused or pause_key in self.closed_keys) and waits_while_paused(flow):
            return self._block(pause_key)
        holds_limit = flow.rate is not None and job.blocked_on == flow.rate.key
        for limit in filter(None, (None if holds_limit else flow.limit, flow.rate)):
            if self.is_full(limit):
                return self._block(limit.key)
            self.add_hold(Hold(job.row, limit.key, limit.per))
        return READY

    def is_full(self, limit: Limit) -> bool:
        return self.hold_counts[limit.key] >= limit.to or limit.key in self.closed_keys

    def _block(self, key: str) -> AdmissionDecision:
        self.closed_keys.add(key)
        return AdmissionDecision("blocked", blocked_on=key)

    def _decide_on_arrival(self, job: Candidate, flow: Flow) -> AdmissionDecision | None:
        due_at = job.scheduled_at if (job.scheduled_at or 0) > self._now else None
        unique = flow.unique
        if unique and any(holder.row == job.row for holder in self.unique_holders[unique.key]):
            unique = None  # The job still holds its key after a delay or a retry.
        if job.is_new:
            if unique and (holder := self._find_holder(job, unique, due_at)):
                return AdmissionDecision("discarded", duplicate_of=holder.job_id)
            if not due_at and flow.limit and flow.limit.discard and self.is_full(flow.limit):
                return AdmissionDecision("discarded")
        if unique:
            self.add_hold(Hold(job.row, unique.key))
            holder = UniqueKeyHolder(
                job.row, job.job_id, job.is_new, due_at, job.expires_at, job.batch_id
            )
            self.unique_holders[unique.key].append(holder)
        return AdmissionDecision("scheduled", due_at=due_at) if due_at else None

    def _find_holder(
        self, job: Candidate, unique: UniqueConstraint, due_at: float | None
    ) -> UniqueKeyHolder | None:
        """An unstarted holder starts after the new job's commit, so it reads that job's writes."""
        for holder in self.unique_holders[unique.key]:
            can_expire = holder.is_unstarted and holder.expires_at is not None
            if can_expire and (job.expires_at is None or (holder.expires_at or 0) <= self._now):
                continue  # It may never run.
            if unique.until == "finished":
                return holder
            is_due_in_time = (holder.due_at or 0) <= (due_at or self._now)
            if holder.is_unstarted and is_due_in_time and can_merge(job.batch_id, holder.batch_id):
                return holder
        return None
