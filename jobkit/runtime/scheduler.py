"""Turns the ticks of recurring schedules into jobs."""

from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import batched
from time import monotonic, sleep
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from jobkit.core.enqueue.pipeline import PreparedJobs, complete_enqueue, enqueue_job, prepare_job
from jobkit.core.execution.error_reports import build_error_report
from jobkit.errors import (
    DeserializationError,
    UnknownJobClass,
)
from jobkit.orm.transient_errors import is_transient_error
from jobkit.payload import Payload
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.schedule_templates import (
    build_scheduled_job,
    parse_stored_schedule,
    restore_schedule_contexts,
)
from jobkit.store import processes, schedules
from jobkit.store.schedules import Advance, StoredSchedule
from jobkit.utils.ids import generate_id
from jobkit.utils.logging import logger
from jobkit.utils.text import sanitize_text

if TYPE_CHECKING:
    from jobkit.core.adapter import Adapter

LATE_TICK_THRESHOLD = 60  # Under `catch_up: none`, a tick that is older than this is skipped.
_CHUNK_SIZE = 200
_MAX_CHUNK_DELAY, _CLAIM_POLL_INTERVAL = 0.1, 0.01


class _TickConflict(Exception):
    """Another scheduler has processed this tick, or the schedule's row is locked."""


@dataclass
class SchedulerPass:
    """One thread's work on the due schedules."""

    #: When the scheduler found them due. `catch_up` applies only to the ticks before that, so
    #: that the scheduler's own lag drops none.
    backlog_since: float
    key: str | None = None  # The schedule whose job is being built.
    progress_at: float = field(default_factory=monotonic)
    is_cancelled: bool = False
    is_disconnected: bool = False  # A fork closed the connections of the current schedule.


class _Failure(NamedTuple):
    backlog_since: float
    first_at: float
    last_at: float


class _PendingTick(NamedTuple):
    """A tick that is written together with the others of its chunk."""

    advance: Advance
    complete: Callable[[], None] = lambda: None  # Called once it is stored.


class Scheduler:
    def __init__(self, context: RuntimeContext, file_schedules: Sequence[StoredSchedule]) -> None:
        self._adapter = context.adapter
        self._app_state, self._store = context.app_state, context.store
        self.file_schedules = {schedule.name: schedule for schedule in file_schedules}
        self._failures: dict[str, _Failure] = {}
        self._passes_by_key: dict[str, SchedulerPass] = {}

    def save_file_schedules(self) -> None:
        for schedule in self.file_schedules.values():
            schedules.save_schedule(self._store, schedule)

    def remove_stale_schedules(self) -> None:
        """Delete the file schedules that no running supervisor, of any release, declares."""
        stored_keys = schedules.find_file_names(self._store)
        peers = processes.find_processes(self._store)
        active_keys = set(self.file_schedules).union(*(peer.details.schedules for peer in peers))
        if stale_keys := stored_keys - active_keys:
            schedules.delete_schedules(self._store, stale_keys)
        for key in self.file_schedules.keys() - stored_keys:  # Deleted by a peer after a timeout.
            row = self.file_schedules[key]
            next_tick = parse_stored_schedule(row.schedule, row.zone).get_next_tick(
                self._store.now()
            )
            schedules.save_schedule(self._store, row._replace(next_tick=next_tick))

    def get_failing_keys(self, duration: float) -> list[str]:
        """Return the schedules whose due tick has failed for more than `duration` seconds."""
        cutoff, failures = monotonic() - duration, self._failures.copy()
        return [key for key, f in failures.items() if f.first_at < cutoff < f.last_at]

    def enqueue_due_ticks(self, state: SchedulerPass | None = None) -> bool:
        """Process one tick of each due schedule. Return whether any schedule advanced."""
        store, has_advanced = self._store, False
        is_paced, last_job_id = state is not None, None
        state = state or SchedulerPass(store.now())
        for keys in batched(
            schedules.find_due_names(store, store.now()), _CHUNK_SIZE, strict=False
        ):
            pending: list[_PendingTick] = []
            for stored in schedules.find_schedules(store, due_by=store.now(), names=keys):
                is_declared = not stored.from_file or stored.name in self.file_schedules
                if is_declared and not state.is_cancelled:
                    has_advanced |= self._try_tick(state, stored, pending)
            if pending:
                if is_paced and last_job_id:
                    self._wait_for_claim(last_job_id)
                has_advanced |= Context().run(self._write_ticks, pending)
                last_job_id = next((job.job_id for job in pending[-1].advance.payloads), None)
            state.progress_at = monotonic()
            if state.is_cancelled:
                break
        return has_advanced

    def _wait_for_claim(self, job_id: str) -> None:
        """Let workers keep up, so that other jobs do not queue behind thousands of ticks."""
        deadline = monotonic() + _MAX_CHUNK_DELAY
        while monotonic() < deadline and schedules.is_job_ready(self._store, job_id):
            sleep(_CLAIM_POLL_INTERVAL)

    def _try_tick(
        self, state: SchedulerPass, stored: StoredSchedule, pending: list[_PendingTick]
    ) -> bool:
        """Return whether the schedule advanced. If it fails, its tick stays due."""
        key, failure = stored.name, self._failures.get(stored.name)
        if self._passes_by_key.setdefault(key, state) is not state:
            return False
        state.progress_at, state.key = monotonic(), key
        backlog_since = (failure or state).backlog_since
        try:
            advance = _plan_advance(stored, backlog_since)
            has_advanced = Context().run(self._process_tick, state, advance, pending)
        except _TickConflict:
            return False
        except Exception as error:
            if not failure:
                logger.error("The schedule %r keeps trying. %s", key, sanitize_text(str(error)))
            first_at = failure.first_at if failure else monotonic()
            self._failures[key] = _Failure(backlog_since, first_at, monotonic())
            return False
        finally:
            state.key = None
            del self._passes_by_key[key]
        self._failures.pop(key, None)
        return has_advanced

    def _process_tick(
        self, state: SchedulerPass, advance: Advance, pending: list[_PendingTick]
    ) -> bool:
        """Enqueue the tick's job and return True, or add the tick to `pending`."""
        app_state, is_sent = self._app_state, False

        def send(adapter: Adapter, payloads: Sequence[Payload]) -> None:
            nonlocal is_sent
            self._send_tick(advance, adapter, payloads)
            is_sent = True

        if advance.tick is None:
            pending.append(_PendingTick(advance))
            return False
        try:
            with (
                app_state.create_job_context(),
                restore_schedule_contexts(app_state, advance.stored),
            ):
                job = build_scheduled_job(app_state, advance.stored, advance.tick)
                adapter = app_state.get_job_adapter(type(job))
                if adapter is self._adapter and not job._definition.enqueue_chain:
                    prepare_job(prepared := PreparedJobs(adapter, app_state.now()), job)
                    complete = partial(complete_enqueue, prepared, job)
                    pending.append(
                        _PendingTick(advance._replace(payloads=prepared.payloads), complete)
                    )
                    return False
                enqueue_job(app_state, job, send)
        except Exception as error:
            is_retryable = is_transient_error(error) or state.is_disconnected
            if not is_sent and (is_retryable or isinstance(error, _TickConflict)):
                raise
            advance = self._handle_error(advance, error)
        if not is_sent:  # A callback aborted the enqueue, or it failed.
            pending.append(_PendingTick(advance))
        return is_sent

    def _send_tick(self, advance: Advance, adapter: Adapter, payloads: Sequence[Payload]) -> None:
        is_same_store, stored = adapter is self._adapter, advance.stored
        if not schedules.advance_schedules(
            self._store, [advance._replace(payloads=payloads) if is_same_store else advance]
        ):
            raise _TickConflict
        if not is_same_store:
            try:
                adapter.enqueue(payloads)
            except Exception:  # Make the tick due again.
                advanced = stored._replace(next_tick=advance.next_tick)
                schedules.advance_schedules(
                    self._store, [Advance(advanced, stored.next_tick, None)]
                )
                raise

    def _handle_error(self, advance: Advance, error: Exception) -> Advance:
        """Return `advance` with the schedule's template as its job, so that the error is listed."""
        template = msgspec.json.decode(advance.stored.payload, type=Payload)
        template.job_id, template.enqueued_at = generate_id(), self._store.now()
        template.scheduled_at = advance.tick
        if isinstance(error, UnknownJobClass | DeserializationError):
            return advance._replace(payloads=[template])  # The worker waits for it, or fails it.
        report = build_error_report(self._app_state, template, error)
        logger.error(
            "Enqueuing the recurring job %r raised:\n%s", advance.stored.name, report.traceback
        )
        return advance._replace(payloads=[template], error=report)

    def _write_ticks(self, pending: list[_PendingTick]) -> bool:
        keys = schedules.advance_schedules(self._store, [tick.advance for tick in pending])
        with self._app_state.create_job_context():
            for (stored, _, tick, *_), complete in pending:
                if stored.name in keys:
                    complete()
                    if tick is None:
                        logger.warning("The schedule %r skipped its late ticks.", stored.name)
        return bool(keys)


def _plan_advance(stored: StoredSchedule, backlog_since: float) -> Advance:
    """Apply `catch_up` to the ticks that were already due at `backlog_since`."""
    tick = stored.next_tick
    next_tick = _get_next_tick(stored.schedule, stored.zone, tick)
    if stored.catch_up != "all" and next_tick <= backlog_since:
        tick = _get_latest_tick(stored.schedule, stored.zone, backlog_since)
        next_tick = _get_next_tick(stored.schedule, stored.zone, tick)
    is_skipped = stored.catch_up == "none" and backlog_since - tick > LATE_TICK_THRESHOLD
    return Advance(stored, next_tick, None if is_skipped else tick)


# Cached, because thousands of schedules often share one text and fall due together.
@lru_cache(maxsize=4096)
def _get_next_tick(text: str, zone: str, timestamp: float) -> float:
    return parse_stored_schedule(text, zone).get_next_tick(timestamp)


@lru_cache(maxsize=4096)
def _get_latest_tick(text: str, zone: str, timestamp: float) -> float:
    return parse_stored_schedule(text, zone).get_latest_tick(timestamp)
