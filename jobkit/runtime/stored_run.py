"""The `Run` of a job claimed from a store: the fenced writes that the job's thread makes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from jobkit.core.execution.run import JobStartError, Run
from jobkit.core.execution.state import ExecutionState
from jobkit.core.workflows.journal import Journal
from jobkit.errors import ForcedInterrupt, StoreError
from jobkit.payload import Payload
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.stored_journal import StoredJournal
from jobkit.store import chunks, claims
from jobkit.utils.blocking_calls import queue_calls


class StoredRun(Run):
    def __init__(self, context: RuntimeContext, worker_id: int) -> None:
        super().__init__(context.adapter)
        self._context, self._store = context, context.store
        self._shares_app_database = context.adapter.transaction_support == "same_transaction"
        self._worker_id = worker_id

    def begin(self, state: ExecutionState) -> None:
        if not state.job.rerun_after_crash:
            try:
                self._write_fenced(state.payload, sealed=True)
            except StoreError as error:
                raise JobStartError(str(error)) from error

    def save_steps(self, state: ExecutionState, steps: str) -> None:
        # A new cursor resets the job's crash count. An unchanged cursor does not.
        crash_reset = {"crashes": 0} if steps != state.payload.steps else {}
        self._commit(state.payload, steps=steps, progress=state.progress, **crash_reset)
        state.payload.steps = steps

    def open_journal(self, state: ExecutionState) -> Journal:
        return StoredJournal(self._context, self._worker_id, state.payload)

    def complete(self, state: ExecutionState, result: str | None) -> None:
        if self._shares_app_database:
            self._commit(state.payload, state="finished", result=result)
        else:
            super().complete(state, result)

    def complete_chunk(self, results: Mapping[int, str | None]) -> None:
        if not self._shares_app_database:
            return super().complete_chunk(results)
        session = self.app_state.session
        if not chunks.finish_jobs(self._store, self._worker_id, results, session.connection()):
            raise ForcedInterrupt
        return session.commit()

    def _commit(self, payload: Payload, **changes: Any) -> None:
        session = self.app_state.session
        if self._shares_app_database and session.is_open():
            session.get().flush()
            # The last statement before COMMIT, so that a worker declared dead commits nothing.
            self._write_fenced(payload, app_connection=session.connection(), **changes)
            session.commit()
        else:
            session.commit()
            self._write_fenced(payload, **changes)

    def _write_fenced(self, payload: Payload, **changes: Any) -> None:
        write = partial(claims.write_fenced, self._store, self._worker_id, payload.row, **changes)
        if not (write() if "app_connection" in changes else queue_calls.call(write)):
            raise ForcedInterrupt  # The claim is lost, or the app is cancelling the job.
