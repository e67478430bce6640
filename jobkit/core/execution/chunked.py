"""Runs several jobs of a `@chunked` class in one session, and commits them once.

A job that fails takes the session's work with it. The jobs before it then run again and commit,
it gets its error, and the jobs after it follow, so the order of effects is that of the queue.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from contextvars import Context, copy_context
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from jobkit.arguments import read_call
from jobkit.arguments.dumping import RECORD_MARK
from jobkit.core.callbacks import ChainResult, enter_chain
from jobkit.core.execution import executor
from jobkit.core.execution.error_rules import find_member
from jobkit.core.execution.loading import load_values
from jobkit.core.execution.performing import call_perform_chunk, mark_aborted, perform_job
from jobkit.core.execution.run import Run
from jobkit.core.execution.state import ExecutionState
from jobkit.core.log_subscriber import log_chunk
from jobkit.errors import Abort, Interrupt, get_cause_chain
from jobkit.orm.chunk_session import ChunkSession
from jobkit.orm.record_locks import RecordKey, record_locks
from jobkit.orm.records import fetch_existing_records, find_model
from jobkit.orm.transient_errors import is_transient_error
from jobkit.payload import Outcome, Payload
from jobkit.utils.logging import logger

_REQUEUED = Outcome("interrupted", executed=False)


def execute_chunk(payloads: Sequence[Payload], run: Run) -> list[tuple[Payload, Outcome]]:
    """Run jobs of one `ChunkRule.get_group`, and return the outcome of each. Never raises."""
    chunk = _Chunk(payloads, run)
    with record_locks.hold({key for keys in chunk.record_keys.values() for key in keys}):
        chunk.run_jobs(payloads)
    return [(payload, chunk.outcomes.get(payload.row, _REQUEUED)) for payload in payloads]


class _Chunk:
    def __init__(self, payloads: Sequence[Payload], run: Run) -> None:
        self.run, self.app_state = run, run.app_state
        self.outcomes: dict[int, Outcome] = {}  # By row. A job that has none is requeued.
        self.record_keys = {p.row: self._find_record_keys(p) for p in payloads}
        self.defers_flush = True
        self.locks_records = self.is_stopped = False

    def run_jobs(self, payloads: Sequence[Payload]) -> None:
        parts = [payloads]
        while parts and not self.is_stopped:
            part = [payload for payload in parts.pop() if payload.row not in self.outcomes]
            if len(part) > 1:
                parts += reversed(Context().run(self._run_attempt, part))
            elif part:
                self.outcomes[part[0].row] = executor.execute(part[0], self.run)
            self.is_stopped |= self.run.is_stopping() or not self.run.is_reusable()

    def _run_attempt(self, payloads: Sequence[Payload]) -> list[Sequence[Payload]]:
        """Return the lists of jobs that must run next, in order."""
        remaining = None
        try:
            with self.app_state.create_job_context():
                remaining = _Attempt(self, payloads).run_jobs()
        except Exception:
            logger.exception("The app's setup or teardown failed around a chunk")
        return [[payload] for payload in payloads] if remaining is None else remaining

    def _find_record_keys(self, payload: Payload) -> list[RecordKey]:
        if RECORD_MARK not in payload.arguments:
            return []
        try:
            call = read_call(payload.arguments)
            return self.app_state.loader.find_record_keys([*call.args, *call.kwargs.values()])
        except Exception:  # The job's own run reports it.
            return []


class _Member:
    """One job in an attempt. It has its own context variables, as any job does."""

    __slots__ = ("context", "outcome", "result", "started_at", "state")

    def __init__(self, state: ExecutionState) -> None:
        state.is_chunk_member = True
        self.state, self.context, self.started_at = state, copy_context(), time.perf_counter()
        self.result: str | None = None
        self.outcome: Outcome | None = None  # None if it was rolled back for another job.


class _Rejected(BaseException):
    """A job has called `retry_job` or was aborted, so its changes must be rolled back."""


class _Attempt:
    """One transaction. It ends with the commit, or with the first job that fails."""

    def __init__(self, chunk: _Chunk, payloads: Sequence[Payload]) -> None:
        self._chunk, self._payloads = chunk, payloads
        self._app_state, self._run = chunk.app_state, chunk.run
        self._members: list[_Member] = []
        self._current: _Member | None = None  # None during work that all jobs share.
        self._records: dict[RecordKey, object] = {}
        session = self._app_state.session
        self._session = (
            None
            if session.is_missing
            else ChunkSession(
                session.get(), defers_flush=chunk.defers_flush, locks_records=chunk.locks_records
            )
        )

    def run_jobs(self) -> list[Sequence[Payload]]:
        try:
            self._perform_and_commit()
        except BaseException as error:
            self._app_state.session.discard()
            remaining = self._handle_failure(error)
        else:
            for member in self._members:
                member.outcome = member.context.run(self._get_outcome, member)
            if self._members:
                seconds = time.perf_counter() - self._members[0].started_at
                log_chunk([member.state.job for member in self._members], seconds)
            remaining = [self._payloads]
        for member in reversed(self._members):
            member.context.run(self._end_member, member)
        return remaining

    def _end_member(self, member: _Member) -> None:
        state, outcome = member.state, member.outcome or _REQUEUED
        outcome = executor.end_attempt(self._app_state, state, outcome, member.started_at)
        if member.outcome:
            self._chunk.outcomes[state.payload.row] = outcome

    def _perform_and_commit(self) -> None:
        with self._app_state.session.forbid_transaction_end(), ExitStack() as callbacks:
            pending: list[tuple[_Member, ChainResult]] = []
            for payload in self._payloads:
                state = executor.create_state(self._app_state, payload, self._run)
                if isinstance(state, Outcome):
                    self._chunk.outcomes[payload.row] = state
                    continue
                self._members.append(member := _Member(state))
                self._current = member
                member.context.run(self._run_member, member, pending, callbacks)
                self._current = None
                if state.stop_reason or self._run.is_stopping():
                    break
            if pending:
                self._members[0].context.run(self._run_perform_chunk, pending)
        for member, result in pending:
            member.result = executor.serialize_result(member.state, result.value)
        if self._members:
            self._members[0].context.run(self._commit)

    def _run_member(
        self, member: _Member, pending: list[tuple[_Member, ChainResult]], callbacks: ExitStack
    ) -> None:
        app_state, state, session = self._app_state, member.state, self._session
        job, is_first, is_preloaded = state.job, member is self._members[0], False
        try:
            call = executor.begin_attempt(app_state, state, self._run)
            if session:
                if is_first:
                    self._preload_records(session)
                keys = self._chunk.record_keys[state.payload.row]
                records = [self._records[key] for key in keys if key in self._records]
                is_preloaded = session.begin_job(records) and len(records) == len(keys)
            load_values(
                app_state, job, state.payload, call, self._records if is_preloaded else None
            )
            state.call = call
            if state.stop_reason:  # An earlier run had to be killed; its error rules apply now.
                raise Interrupt
            if session:
                session.end_loading()
            if is_bulk := job._definition.has_perform_chunk:
                self._enter_callbacks(member, pending, callbacks)
            elif (value := perform_job(job, app_state)) is not None or job.keep_result:
                member.result = executor.serialize_result(state, value)
            # An aborted job that has changed nothing costs the others no rerun.
            if state.retry_options or (state.is_aborted and session and session.has_job_changes()):
                raise _Rejected
            if session and not is_bulk:
                session.end_job()
            if state.exit_stack and not (is_first or is_bulk):
                executor.exit_contexts(state.exit_stack, state.payload)
        finally:
            self._run.end()

    def _enter_callbacks(
        self, member: _Member, pending: list[tuple[_Member, ChainResult]], callbacks: ExitStack
    ) -> None:
        job, result = member.state.job, ChainResult()
        if chain := job._definition.perform_chain:
            manager = enter_chain(chain, job, result)
            try:
                manager.__enter__()
            except Abort:
                mark_aborted(job, self._app_state)
                return

            def exit_callbacks(*error_details: Any) -> None:
                member.context.run(manager.__exit__, *error_details)

            callbacks.push(exit_callbacks)
        pending.append((member, result))

    def _run_perform_chunk(self, pending: list[tuple[_Member, ChainResult]]) -> None:
        try:
            self._run.begin(pending[0][0].state)
            values = call_perform_chunk([member.state.job for member, _ in pending])
        finally:
            self._run.end()
        for (_, result), value in zip(pending, values, strict=True):
            result.value = value

    def _preload_records(self, session: ChunkSession) -> None:
        keys_by_model: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        for payload in self._payloads:
            for name, key in self._chunk.record_keys[payload.row]:
                keys_by_model[name].append(key)
        for name, keys in keys_by_model.items():
            if model := find_model(name, self._app_state.registry.find_class):
                records = fetch_existing_records(
                    self._app_state.session.get(), model, keys, lock=session.locks_records
                )
                self._records |= {(name, key): record for key, record in records.items()}
        session.add_preloaded(self._records.values())

    def _commit(self) -> None:
        if self._session:
            self._session.flush()
        # `perform_chunk` may call `retry_job` on the jobs that it could not process.
        results = {
            member.state.payload.row: member.result
            for member in self._members
            if not member.state.retry_options
        }
        if results:
            self._run.complete_chunk(results)

    def _get_outcome(self, member: _Member) -> Outcome:
        try:
            return executor.build_outcome(self._app_state, member.state, member.result)
        except Exception as error:
            return executor.handle_exception(self._app_state, member.state, error)

    def _handle_failure(self, error: BaseException) -> list[Sequence[Payload]]:
        chunk, payloads, failed_member = self._chunk, self._payloads, self._current
        if find_member(error, Interrupt) or is_transient_error(error):
            self._stop_chunk(error)
            return [payloads]
        if (session := self._session) and (session.has_conflict or session.has_stale_records):
            chunk.defers_flush &= not session.has_conflict
            chunk.locks_records |= session.has_stale_records
            return [payloads]
        if failed_member is None:
            return [payloads[: len(payloads) // 2], payloads[len(payloads) // 2 :]]
        index = payloads.index(failed_member.state.payload)
        earlier = [member.state.payload for member in self._members[:-1]]
        chunk.run_jobs(earlier)
        # An earlier job's invalid change may have surfaced in this job's flush.
        is_uncertain = any(isinstance(cause, SQLAlchemyError) for cause in get_cause_chain(error))
        if (earlier and is_uncertain) or any(
            chunk.outcomes.get(payload.row, _REQUEUED).kind != "finished" for payload in earlier
        ):
            return [payloads[index : index + 1], payloads[index + 1 :]]
        if isinstance(error, _Rejected):
            failed_member.outcome = failed_member.context.run(self._get_outcome, failed_member)
        else:
            self._apply_error(failed_member, error)
        return [payloads[index + 1 :]]

    def _stop_chunk(self, error: BaseException) -> None:
        """Apply a timeout, a cancel or an outage to the jobs concerned, and requeue the rest."""
        members = [self._current] if self._current else self._members
        self._chunk.is_stopped = True
        if self._current is None and any(m.state.stop_reason == "timeout" for m in members):
            for member in members:
                member.state.stop_reason = "timeout"
        for member in members:
            self._apply_error(member, error)

    def _apply_error(self, member: _Member, error: BaseException) -> None:
        member.outcome = member.context.run(
            executor.handle_exception, self._app_state, member.state, error
        )
