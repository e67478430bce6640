"""Tracks each session's transaction, so that an enqueue can commit or roll back with it."""

import sys
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any
from weakref import ref

from sqlalchemy import Connection, Engine
from sqlalchemy.engine import Compiled
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session

from jobkit.orm.connections import (
    has_database_writes,
)
from jobkit.orm.pending_writes import (
    CommitAction,
    PendingWrite,
    deferred_writes,
    find_deferred_writes,
)
from jobkit.orm.pending_writes import CommitCallback as CommitCallback
from jobkit.orm.statements import get_changed_names


class TransactionScope:
    """The outermost transaction, or a savepoint."""

    committed = False
    rolled_back = False
    commit_count = 0  # Of the `before_commit` events that concern this scope or an outer one.
    has_savepoint = False
    has_rolled_back_savepoint = False
    has_error = False  # If set, ending without a commit is not reported.
    failure: Exception | None = None

    def __init__(self, explicit: bool) -> None:
        self.explicit = explicit
        self.write_connections: dict[Connection, None] = {}  # Those with changes or locks.
        self.changes: dict[str, Compiled | None] = {}  # By SQL text.
        self.pending: list[CommitAction] = []
        self.buffered: list[PendingWrite] = []  # Also in `pending`.
        self.unreleased: list[CommitAction] = []  # Of savepoints that were left open.

    def has_pending_writes(self) -> bool:
        return not self.rolled_back and bool(
            self.explicit or self.write_connections or self.pending
        )

    def drop_pending(self) -> None:
        for action in chain(self.pending, self.unreleased):
            if isinstance(action, PendingWrite):
                action.drop()
        self.pending, self.buffered, self.unreleased = [], [], []

    def end_savepoint(self, savepoint: TransactionScope) -> None:
        self.has_savepoint = True
        self.has_rolled_back_savepoint |= (
            savepoint.rolled_back or savepoint.has_rolled_back_savepoint
        )
        if savepoint.rolled_back:
            savepoint.drop_pending()
            return
        self.write_connections |= savepoint.write_connections
        self.changes |= savepoint.changes
        if savepoint.committed:
            self.pending += savepoint.pending
            self.buffered += savepoint.buffered
            # The commit of an outer scope emits its event before it releases open savepoints.
            self.commit_count += savepoint.commit_count - 1
        else:
            self.unreleased += savepoint.pending + savepoint.unreleased


class Transaction:
    """The tracked state of one session's open transaction. `orm.listeners` maintains it."""

    is_job_owned = False  # It belongs to a transactional job, which must not end it.
    was_ended_by_job = False
    forbids_autocommit = False

    def __init__(self, session: Session) -> None:
        self._session = ref(session)
        self.scopes: list[TransactionScope] = []
        self.connections: dict[Connection, int] = {}  # With the initial `get_change_count`.
        self._end_callbacks: list[Callable[[], None]] = []
        self.buffered_payloads: dict[str, Any] = {}  # Cleared when the transaction ends.
        self.lost_labels: list[str] = []  # Of actions dropped when the session was closed.

    @staticmethod
    def of(session: Session) -> Transaction:
        transaction: Transaction | None = session.info.get("jobkit")
        if transaction is None:
            transaction = session.info["jobkit"] = Transaction(session)
        return transaction

    @property
    def session(self) -> Session:
        session = self._session()
        assert session
        return session

    @property
    def scope(self) -> TransactionScope:
        """The innermost scope that has not ended."""
        return self.scopes[-2 if self.is_savepoint_ended() else -1]

    def is_savepoint_ended(self) -> bool:
        """Whether the innermost savepoint is released or rolled back, but not closed yet."""
        return len(self.scopes) > 1 and (self.scopes[-1].committed or self.scopes[-1].rolled_back)

    def is_active(self) -> bool:
        return bool(self.scopes) and not (self.scopes[0].committed or self.scopes[0].rolled_back)

    def is_committing(self) -> bool:
        return len(self.scopes) == 1 and self.scopes[0].commit_count > 0

    def find_default_bind(self) -> Engine | Connection | None:
        try:
            return self.session.get_bind()
        except UnboundExecutionError:
            return None

    def is_external(self) -> bool:
        """Whether the session joins a caller's connection, as in tests that roll back."""
        return isinstance(self.find_default_bind(), Connection)

    def has_pending_writes(self) -> bool:
        """Whether there is anything to commit or roll back. It may query the database."""
        return self.has_tracked_writes() or self.detect_untracked_writes()

    def has_tracked_writes(self) -> bool:
        return self.is_active() and (self.is_job_owned or self.has_session_writes())

    def has_session_writes(self) -> bool:
        if any(map(TransactionScope.has_pending_writes, self.scopes)):
            return True
        return self.may_have_unflushed_records() and bool(self.get_unflushed_records())

    def may_have_unflushed_records(self) -> bool:
        session = self.session
        return bool(session.identity_map.check_modified() or session.new or session.deleted)

    def get_unflushed_records(self) -> list[object]:
        session = self.session
        records = [*session.new, *session.deleted]
        if session.identity_map.check_modified():
            records += filter(session.is_modified, session.dirty)
        return records

    def detect_untracked_writes(self) -> bool:
        if not (self.connections and self.is_active()):
            return False
        root = self.scopes[0]
        if root.has_rolled_back_savepoint or self.is_savepoint_ended():
            return False  # The database also counts the writes that were rolled back.
        for connection, change_count in self.connections.items():
            has_writes = has_database_writes(connection, change_count, not root.has_savepoint)
            if has_writes and not self.is_external():
                root.write_connections[connection] = None
        return bool(root.write_connections)

    def get_write_connections(self) -> Iterable[Connection]:
        scopes = (scope for scope in self.scopes if not scope.rolled_back)
        return chain.from_iterable(scope.write_connections for scope in scopes)

    def get_uncommitted_changes(self) -> list[str]:
        if not self.is_active():
            return []
        names = [type(record).__name__ for record in self.get_unflushed_records()]
        for scope in self.scopes:
            if scope.changes and not scope.rolled_back:
                names += get_changed_names(scope.changes.items())
        return sorted(set(names))

    def on_commit(self, action: CommitAction) -> None:
        scope = self.scope
        scope.pending.append(action)
        if isinstance(action, PendingWrite):
            scope.buffered.append(action)

    def on_end(self, callback: Callable[[], None]) -> None:
        self._end_callbacks.append(callback)

    def join_deferred_writes(self, is_rollback: bool = False) -> None:
        """Move the request's deferred writes into the outermost scope, if that has writes.

        If the transaction fails, the writes of a savepoint that rolled back count too.
        """
        deferred = deferred_writes.get() and find_deferred_writes(self.session)
        if not (deferred and self.is_active()):
            return
        root = self.scopes[0]
        if self.has_pending_writes():
            writes = deferred.take_writes()
        elif is_rollback or root.has_error:
            writes = deferred.take_writes(deferred.savepoint_index)
        else:
            return
        root.pending[:0] = writes
        root.buffered[:0] = writes

    def can_store_in_order(self) -> bool:
        """Whether no earlier write is buffered outside the current savepoint."""
        scope = self.scope
        if scope is self.scopes[0]:
            return True
        has_outer_buffer = any(other.buffered for other in self.scopes if other is not scope)
        return not (has_outer_buffer or find_deferred_writes(self.session))

    def store_buffered_writes(self) -> None:
        """Store the buffered writes of the current scope."""
        scope = self.scope
        if scope is self.scopes[0]:
            self.join_deferred_writes()
        if writes := scope.buffered:
            scope.buffered = []
            try:
                writes[0].store_all(writes)
            except Exception as error:
                self.mark_rollback_only(error)
                for write in writes:
                    write.drop()
                    if self.is_committing():
                        write.report_failure(error)
                raise

    def mark_rollback_only(self, failure: Exception) -> None:
        """Make the commit raise, even if the caller catches `failure`."""
        self.scope.failure = failure

    def suppress_uncommitted_error(self) -> None:
        """Do not report `UncommittedJobs` for this transaction, because the request failed."""
        if self.scopes:
            self.scopes[0].has_error = True

    def get_pending_labels(self) -> list[str]:
        """The labels of the writes that are uncommitted, or were dropped without a commit."""
        return self.lost_labels + [a.label for scope in self.scopes for a in scope.pending]

    def run_commit_actions(self, scope: TransactionScope) -> None:
        actions, scope.pending, scope.buffered = scope.pending, [], []
        for action in sorted(actions, key=lambda action: not action.first):
            action.run()

    def end_scope(self) -> None:
        if len(self.scopes) > 1:
            savepoint = self.scopes.pop()
            self.scopes[-1].end_savepoint(savepoint)
            if self.is_committing() and savepoint.committed:
                self.store_buffered_writes()
            return
        self.connections = {}
        self.join_deferred_writes()
        scope = self.scopes.pop()
        end_callbacks, self._end_callbacks = self._end_callbacks, []
        self.was_ended_by_job |= self.is_job_owned
        self.buffered_payloads.clear()
        for callback in end_callbacks:
            callback()
        if scope.committed and not scope.rolled_back:
            self.run_commit_actions(scope)
        elif lost := scope.pending + scope.unreleased:
            scope.drop_pending()
            if not (scope.rolled_back or scope.has_error or sys.exception()):
                self.lost_labels = [action.label for action in lost]
                lost[0].on_uncommitted(self.lost_labels)
