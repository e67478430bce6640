"""The `Journal` of a workflow that a worker has claimed from a store."""

from collections.abc import Sequence
from functools import partial

from jobkit.core.workflows.journal import Journal
from jobkit.errors import ForcedInterrupt, UnsupportedFeature
from jobkit.orm.session import is_same_engine
from jobkit.payload import Payload
from jobkit.runtime.context import RuntimeContext
from jobkit.store import claims
from jobkit.store.workflows import entries, events, wakeups
from jobkit.workflow_history import BufferedEvent, ChildResult, Entry, HistoryChange


class StoredJournal(Journal):
    def __init__(self, context: RuntimeContext, worker_id: int, workflow: Payload) -> None:
        self._store, self._adapter = context.store, context.adapter
        self._session = context.app_state.session
        self._worker_id, self._workflow = worker_id, workflow
        self._is_shared = context.adapter.transaction_support == "same_transaction"
        # A store in memory does not outlive a crash, so two commits are as good as one.
        self._is_separate = not (self._is_shared or context.store.in_memory)
        self.buffers_queue_writes = self._is_separate or self._session.is_missing
        self._must_mark_progress = bool(workflow.executions or workflow.expires_at)

    def read_entries(self) -> list[Entry]:
        return entries.read_entries(self._store, self._workflow.job_id)

    def save(self, change: HistoryChange, *, commits_session: bool) -> None:
        store, session = self._store, self._session
        save = partial(entries.save_change, store, self._worker_id, self._workflow, change)
        if commits_session and self._is_shared:
            self._check_one_database(change.entry)
            _check_claim(save(session.connection()))
            session.commit()
        else:
            if commits_session:
                self._check_session_can_commit_alone(change.entry)
                session.commit()
            _check_claim(save(None))
        if change.children or change.queue_writes or change.retries_children:
            self._adapter.on_commit(() if change.queue_writes else change.children)
        if change.queue_writes:
            wakeups.try_process_wakeups(store)
        if self._must_mark_progress:  # It resets the crash count, and a started job never expires.
            self._must_mark_progress = False
            row = self._workflow.row
            claims.write_fenced(store, self._worker_id, row, crashes=0, expires_at=None)

    def restart(self, arguments: str, steps: str) -> None:
        self._session.discard()  # On SQLite, its transaction could hold the write lock.
        store, workflow = self._store, self._workflow
        _check_claim(entries.restart_workflow(store, self._worker_id, workflow, arguments, steps))

    def has_open_children(self, batch_id: str) -> bool:
        return entries.has_open_members(self._store, batch_id)

    def read_results(self, batch_ids: Sequence[str]) -> dict[str, list[ChildResult]]:
        return entries.read_results(self._store, batch_ids)

    def find_event(self, names: Sequence[str]) -> BufferedEvent | None:
        return events.find_oldest_event(self._store, self._workflow.job_id, names)

    def _check_one_database(self, entry: Entry) -> None:
        session = self._session
        if len(session.engines) == 1 or not session.get_uncommitted_changes():
            return
        if not all(is_same_engine(e, session.engine) for e in session.get_written_engines()):
            raise UnsupportedFeature(
                f"{entry} wrote to a database of SQLALCHEMY_BINDS, which cannot commit with its "
                "result. Make that write in a child job."
            )

    def _check_session_can_commit_alone(self, entry: Entry) -> None:
        if self._is_separate and (changes := self._session.get_uncommitted_changes()):
            raise UnsupportedFeature(
                f"{entry} wrote {', '.join(changes)}, which cannot commit with its result: the "
                f"{self._adapter.name} adapter's queue is in another database. Keep the queue in "
                "the app's database, or make the write in a child job."
            )


def _check_claim(is_saved: bool) -> None:
    if not is_saved:
        raise ForcedInterrupt
