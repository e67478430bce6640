"""Buffers a worker's outcomes until they are stored, so that an outage loses none."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from itertools import batched

from jobkit import signals
from jobkit.payload import FINISHED, Outcome, Payload
from jobkit.runtime.context import RuntimeContext
from jobkit.store import admission, archive, claims, outcomes
from jobkit.store.workflows import successes

_BACKGROUND_WRITE_THRESHOLD = 200
_LOCKED_RETRY_DELAY = 0.1
_UNSTARTED = Outcome("interrupted", executed=False)


def record_outcomes(
    context: RuntimeContext, worker_id: int, row_outcomes: Mapping[int, Outcome]
) -> list[int]:
    """Store `row_outcomes` and signal each crash. Return the rows that the app has locked."""
    app = context.app_state.app
    recorded = outcomes.record_outcomes(context.store, worker_id, row_outcomes)
    for job_id, job_class, state in recorded.crashed:
        signals.crashed.emit(app, job_id=job_id, job_class=job_class, state=state)
    return recorded.locked


class OutcomeWriter:
    def __init__(self, context: RuntimeContext, worker_id: int) -> None:
        self._context, self._store, self._worker_id = context, context.store, worker_id
        self.finished: list[Payload] = []
        self.others: dict[int, Outcome] = {}
        self.unstarted: list[int] = []
        self._locked: dict[int, Outcome] = {}
        self._retry_locked_at = 0.0
        self._has_other_flows = False
        # Also after a failure, so that nothing more is claimed until recording works again.
        self._writes_synchronously = not self._store.dialect.is_server
        self._in_flight: tuple[list[Payload], Future[set[int]]] | None = None

    def add(self, payload: Payload, outcome: Outcome) -> None:
        if outcome is FINISHED:
            self.finished.append(payload)
        else:
            self.others[payload.row] = outcome
            self._has_other_flows |= payload.flow is not None

    def get_pending_rows(self) -> set[int]:
        """Return the row ids whose outcomes are not stored yet."""
        finished = [*self.finished, *(self._in_flight[0] if self._in_flight else ())]
        return {*self.others, *self._locked, *(payload.row for payload in finished)}

    def is_empty(self) -> bool:
        return not (self.finished or self.others or self._locked or self._in_flight)

    def write_outcomes(self) -> bool:
        """Return whether the writes may have made other jobs ready."""
        return any([self._write_finished(), self._write_others(), self._release_unstarted()])

    def _write_finished(self) -> bool:
        recorded: list[Payload] = []
        if self._in_flight and self._in_flight[1].done():
            (recorded, future), self._in_flight = self._in_flight, None
            if error := future.exception():
                self._writes_synchronously = True
                self.finished += recorded
                raise error
            self.others |= dict.fromkeys(future.result(), FINISHED)
        if self.finished and not self._in_flight:
            # Many successes take the database about as long as the next claim, so do both at once.
            if len(self.finished) >= _BACKGROUND_WRITE_THRESHOLD and not self._writes_synchronously:
                self._in_flight = self.finished, self._finish_in_background(self.finished)
            else:
                self.others |= dict.fromkeys(self._archive_jobs(self.finished), FINISHED)
                recorded += self.finished
                self._writes_synchronously = not self._store.dialect.is_server
            self.finished = []
        return any(payload.flow for payload in recorded)

    def _finish_in_background(self, payloads: list[Payload]) -> Future[set[int]]:
        """Not on an executor, which rejects work once the interpreter has begun to exit."""
        future: Future[set[int]] = Future()

        def finish() -> None:
            try:
                future.set_result(self._archive_jobs(payloads))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=finish, name="jobkit-record", daemon=True).start()
        return future

    def _archive_jobs(self, payloads: list[Payload]) -> set[int]:
        """Return the rows that could not be recorded in bulk."""
        rows = [payload.row for payload in payloads]
        special = [payload for payload in payloads if payload.flow or payload.batch_id]
        flow_rows = [payload.row for payload in special if payload.flow]
        if flow_rows:
            self._admit_arrivals()
        if any(map(successes.may_be_awaited, special)):
            archived = successes.archive_successes(
                self._store, self._worker_id, dict.fromkeys(rows)
            )
            is_complete = len(archived) == len(rows)
        else:
            is_complete = archive.archive_finished_jobs(
                self._store, self._worker_id, rows, flow_rows
            )
        if is_complete:
            return set()
        return {*claims.find_claimed_rows(self._store, self._worker_id)}.intersection(rows)

    def _admit_arrivals(self) -> None:
        """A duplicate that was enqueued during a run must still find the run's holds."""
        if admission.has_arrivals(self._store):
            admission.admit_jobs(self._store)

    def _write_others(self) -> bool:
        if self._locked and time.monotonic() > self._retry_locked_at:
            self.others, self._locked = self.others | self._locked, {}
            self._retry_locked_at = time.monotonic() + _LOCKED_RETRY_DELAY
        if self._has_other_flows:
            self._admit_arrivals()
            self._has_other_flows = False
        pending = list(self.others.items())
        for chunk in batched(pending, 500, strict=False):
            for row in record_outcomes(self._context, self._worker_id, dict(chunk)):
                self._locked[row] = self.others[row]
            for row, _ in chunk:
                del self.others[row]
        return bool(pending)

    def _release_unstarted(self) -> bool:
        if not self.unstarted:
            return False
        locked = claims.release_claims(self._store, self._worker_id, self.unstarted)
        self._locked |= dict.fromkeys(locked, _UNSTARTED)
        self.unstarted = []
        return True
