"""One run of a workflow: matches its calls to the history, and records the new ones."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from jobkit.core.enqueue.payloads import enqueue_guard
from jobkit.core.execution.run import Run
from jobkit.core.execution.state import ExecutionState
from jobkit.errors import (
    Interrupt,
    RecordNotFound,
    ReplayMismatch,
    TransactionError,
    WorkflowError,
    get_cause_chain,
)
from jobkit.orm.transactions import Transaction
from jobkit.payload import Outcome, to_json
from jobkit.workflow_history import Entry, EntryKind, HistoryChange, WorkflowState

if TYPE_CHECKING:
    from jobkit.core.job import Job

MAX_ENTRIES = 10_000
_MAX_NAME_LENGTH = 255


class Replay:
    """The workflow's session stays in one transaction, which only a recorded call commits."""

    def __init__(self, state: ExecutionState, run: Run) -> None:
        self.state, self.run, self.app_state = state, run, run.app_state
        state.has_checkpoints = True  # First, so that an outage during the read is retried.
        self.journal = run.open_journal(state)
        self.entries = {entry.key: entry for entry in self.journal.read_entries()}
        self.generation = WorkflowState.decode(state.payload.steps).generation
        #: The step that is running, or the call whose enqueue callbacks are.
        self.active_entry: Entry | None = None
        #: A call that has raised. The next call shows that `perform` caught its error.
        self.failed_entry: Entry | None = None
        #: Whether the workflow has ended, so that this run may only add compensations.
        self.is_final = False
        #: By the id of each error that a call has raised: that error, its original and its entry.
        self._raised: dict[int, tuple[Exception, Exception, Entry]] = {}
        self._workflow_name = type(state.job).__name__
        self._next_position = (
            max((entry.position for entry in self.entries.values()), default=0) + 1
        )
        self._call_counts: Counter[tuple[str, str]] = Counter()
        session = self.app_state.session
        self._transaction = None if session.is_missing else Transaction.of(session.get())
        self._transaction_guard = ExitStack()
        self._has_progressed = False
        self._is_retry = any(entry.state == "failed" for entry in self.entries.values())
        self._fatal_error: Exception | None = None
        self._next_arguments: str | None = None

    @contextmanager
    def enclose_perform(self) -> Iterator[None]:
        self._begin_transaction()
        try:
            with enqueue_guard.set(self._check_enqueue):
                yield
                if not self.state.suspension:
                    self.begin_call("return")
                    self._check_all_visited()
        except Interrupt:
            if self._fatal_error is None:
                raise
        except Exception as error:
            if self._fatal_error is None:
                self._record_uncaught_error(error)
                if id(error) not in self._raised:
                    raise
                self._fatal_error = self._raised[id(error)][1]  # Error rules get the original.
        finally:
            self._end_transaction()
            if self._next_arguments and not (self._fatal_error or self.is_final):
                steps = to_json(WorkflowState(generation=self.generation + 1))
                self.journal.restart(self._next_arguments, steps)
        if self._fatal_error:
            raise self._fatal_error

    def begin_call(self, method: str) -> None:
        """Raise unless `perform` has done only what a replay can repeat since its last call."""
        if self._fatal_error:
            raise self._fatal_error
        if self.state.suspension:
            self.fail(
                f"{self._workflow_name} called {method}() while it was being suspended. A finally "
                "block runs at every suspension: use add_compensation(), or except Exception."
            )
        if isinstance(sys.exception(), Interrupt):
            raise Interrupt  # A finally block must not run a step during a shutdown or a cancel.
        if self.active_entry:
            self.fail(
                f"{self._workflow_name} called {method}() inside {self.active_entry.name}. "
                "Call it from perform(), or make that step a child workflow."
            )
        transaction = self._transaction
        if transaction and (
            changes := transaction.get_uncommitted_changes() or transaction.get_pending_labels()
        ):
            self._reject_side_effect(f"wrote {', '.join(changes)}")
        if entry := self.failed_entry:
            self.failed_entry, entry.state = None, "caught"
            self.save(HistoryChange(entry))

    def find_entry(self, kind: EntryKind, name: str, fingerprint: str | None = None) -> Entry:
        """The recorded entry of the next call named `name`, or a new one that is not saved."""
        name = name[:_MAX_NAME_LENGTH]
        occurrence = self._call_counts[kind, name] = self._call_counts[kind, name] + 1
        if (entry := self.entries.get((kind, name, occurrence))) is None:
            self._check_can_extend_history(kind)
            return Entry(0, kind, name, occurrence, "new", self.app_state.now(), fingerprint)
        if self.is_final and (
            entry.state == "failed" or (entry.state, kind) == ("waiting", "event")
        ):
            raise Interrupt
        if entry.kind == "step" and entry.state == "failed":
            entry.fingerprint = fingerprint  # It has no result that could be mistaken.
        elif entry.fingerprint != fingerprint:
            self.fail(
                f"{self._workflow_name} reached {entry} with other arguments than it recorded. "
                "Compute values that can change, such as the time or a query's result, in a step.",
                ReplayMismatch,
            )
        return entry

    def save(self, change: HistoryChange) -> None:
        """Commit `change` together with the session."""
        entry = change.entry
        if is_new := entry.position == 0:
            entry.position = self._next_position
        change.is_new = is_new
        commits_session = self.flush_session()
        try:
            if commits_session:
                self._transaction_guard.close()
            self.journal.save(change, commits_session=commits_session)
            if commits_session:
                self._begin_transaction()
        except Exception as error:
            # Whether it committed is unknown, so `perform` must not handle this and continue.
            self._fatal_error = error
            raise
        self.entries[entry.key] = entry
        self._next_position += is_new
        self._has_progressed = True
        self.run.progressed()

    def read[*A, T](self, function: Callable[[*A], T], *arguments: *A) -> T:
        """Call `function`, whose error is not the call's own, so `perform` must not handle it."""
        try:
            return function(*arguments)
        except Exception as error:
            self._fatal_error = error
            raise

    def flush_session(self) -> bool:
        """Return whether the session has anything to commit. Even a SELECT may have written."""
        if (transaction := self._transaction) is None:
            return False
        transaction.session.flush()
        return bool(transaction.connections or transaction.get_pending_labels())

    def suspend(self, entry: Entry, event_names: tuple[str, ...] = ()) -> NoReturn:
        steps = WorkflowState(entry.position, entry.batch_id, event_names, self.generation)
        outcome = Outcome("suspended", False, retry_at=entry.due_at, steps=to_json(steps))
        self.state.suspension = outcome
        raise Interrupt

    def restart(self, arguments: str) -> NoReturn:
        self._next_arguments = arguments
        self.state.suspension = Outcome("suspended", False, retry_at=self.app_state.now())
        raise Interrupt

    def raise_call_error(self, entry: Entry, error: Exception, original: Exception) -> NoReturn:
        """`error` is what every replay raises. `original` is reported if nothing catches it."""
        self._raised[id(error)] = error, original, entry
        raise error

    def roll_back(self) -> None:
        self._end_transaction()
        self.app_state.session.discard()
        self._begin_transaction()

    def fail(self, message: str, error_class: type[WorkflowError] = WorkflowError) -> NoReturn:
        """Raise an error that fails the run even if `perform` catches it."""
        self._fatal_error = error_class(message)
        raise self._fatal_error

    def load(self, data: str | None) -> Any:
        if data is None:
            return None
        value = msgspec.json.decode(data)
        try:
            return self.read(self.app_state.loader.load, value) if '"$type"' in data else value
        except RecordNotFound as error:
            error.add_note("Each replay loads it. Use its key if the workflow may outlive it.")
            raise

    def _begin_transaction(self) -> None:
        self._transaction_guard.enter_context(self.app_state.session.forbid_transaction_end())

    def _end_transaction(self) -> None:
        with suppress(TransactionError):  # It has no writes to keep, so a rollback lost nothing.
            self._transaction_guard.close()

    def _record_uncaught_error(self, error: Exception) -> None:
        """The next run retries the call, also if `perform` cleaned up before it raised again."""
        causes = (self._raised.get(id(cause)) for cause in get_cause_chain(error))
        if entry := self.failed_entry or next((raised[2] for raised in causes if raised), None):
            entry.state = "failed"
            self.roll_back()
            with suppress(Exception):  # The workflow's own error is the one to report.
                self.save(HistoryChange(entry))
            self._fatal_error = None

    def _check_can_extend_history(self, kind: EntryKind) -> None:
        # A stop never separates a step from the compensation that follows it.
        if kind != "compensation" and (
            self.state.stop_reason or (self._has_progressed and self.run.is_stopping())
        ):
            raise Interrupt
        if len(self.entries) >= MAX_ENTRIES:
            self.fail(
                f"The history of {self._workflow_name} has reached {MAX_ENTRIES:,} entries. "
                "Call continue_as_new() in a long loop, or move the work to run_jobs()."
            )
        self._check_all_visited()

    def _check_all_visited(self) -> None:
        # The retry of a call may take another path than its failure did.
        if not self.journal.is_strict or self.state.payload.executions or self._is_retry:
            return
        for entry in self.entries.values():
            if entry.occurrence > self._call_counts[entry.kind, entry.name]:
                self.fail(
                    f"A replay of {self._workflow_name} took another path, and skipped {entry}. "
                    "Base each branch on the arguments and on the results of workflow calls.",
                    ReplayMismatch,
                )

    def _check_enqueue(self, job: Job) -> None:
        if self.active_entry is None:
            self._reject_side_effect(f"enqueued {type(job).__name__}")

    def _reject_side_effect(self, action: str) -> NoReturn:
        self.fail(
            f"{self._workflow_name} {action} outside a step, and each replay would repeat that. "
            "Move it into a function for run_step(), or use run_job()."
        )
