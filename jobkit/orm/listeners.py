"""The SQLAlchemy event listeners that keep each session's `Transaction` up to date."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary, ref

from sqlalchemy import Connection, Dialect, Engine, ExceptionContext, event
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from jobkit.errors import EnqueueError, TransactionError
from jobkit.orm import connections
from jobkit.orm.pending_writes import deferred_writes, find_deferred_writes
from jobkit.orm.statements import classify_statement
from jobkit.orm.transactions import Transaction, TransactionScope

_MYSQL_DEADLOCK_CODE = 1213
_MAX_TRACKED_CHANGES = 50  # For each scope. They only supply the names in an error message.

_transactions_by_connection: WeakKeyDictionary[Connection, ref[Transaction]] = WeakKeyDictionary()
# By the id of the pool's proxy, which is all that a dialect's commit and rollback receive.
_connections_by_proxy: WeakValueDictionary[int, Connection] = WeakValueDictionary()
_tracked_dialects: WeakSet[Dialect] = WeakSet()
_tracking_lock = threading.Lock()
#: Replaced whenever a session begins or ends a scope, adds a record or first writes in a scope.
#: A loop can keep what it knows of its session for as long as this is the same object.
state_token = object()


@cache
def register_session_listeners() -> None:
    """Listen to every session. The app's session may not exist yet in `init_app`."""
    for name, listener in (
        ("after_transaction_create", _on_transaction_create),
        ("after_begin", _on_begin),
        ("transient_to_pending", _on_add),
        ("after_flush_postexec", _on_flush),
        ("before_commit", _on_before_commit),
        ("after_commit", _on_commit),
        ("after_rollback", _on_rollback),
        ("after_transaction_end", _on_transaction_end),
    ):
        # Ahead of the app's listeners, so that one which enqueues finds the state up to date.
        event.listen(Session, name, listener, insert=True)


def _replace_state_token() -> None:
    global state_token
    state_token = object()


def _on_transaction_create(session: Session, created: SessionTransaction) -> None:
    if created.origin is not SessionTransactionOrigin.SUBTRANSACTION:
        explicit = created.origin is not SessionTransactionOrigin.AUTOBEGIN
        Transaction.of(session).scopes.append(TransactionScope(explicit))
        _replace_state_token()


def _on_begin(session: Session, _: SessionTransaction, connection: Connection) -> None:
    transaction = Transaction.of(session)
    if connection in transaction.connections:
        return
    transaction.connections[connection] = connections.get_change_count(connection)
    _transactions_by_connection[connection] = ref(transaction)
    _connections_by_proxy[id(connection.connection)] = connection
    if connection.dialect not in _tracked_dialects:
        _track_engine(connection.engine)
    if transaction.forbids_autocommit:
        prepare_job_connection(transaction, connection)


def _track_engine(engine: Engine) -> None:
    """Wrap the dialect's methods: any connection event would slow each transaction by a seventh."""
    wrappers: dict[str, Callable[..., None]] = {
        **dict.fromkeys(("do_execute", "do_executemany", "do_execute_no_params"), _execute),
        "do_savepoint": _create_savepoint,
        "do_commit": _commit,
        "do_rollback": _roll_back,
    }
    with _tracking_lock:
        if (dialect := engine.dialect) not in _tracked_dialects:
            for name, wrapper in wrappers.items():
                setattr(dialect, name, partial(wrapper, getattr(dialect, name)))
            event.listen(engine, "handle_error", _on_error)
            _tracked_dialects.add(dialect)


def prepare_job_connection(transaction: Transaction, connection: Connection) -> bool:
    """Ensure that a job's writes are atomic and can commit. Return whether it lost a snapshot."""
    connections.disable_autocommit(connection)
    # A worker's heartbeat would invalidate the snapshot before the job's completion is written.
    needs_lock = (
        transaction.is_job_owned
        and connections.begins_before_reads(connection)
        and connection not in transaction.get_write_connections()
        and not (connection.in_nested_transaction() or transaction.is_external())
    )
    if needs_lock:
        connections.restart_with_write_lock(connection)
    return needs_lock


def _find_transaction(connection: Connection | None) -> Transaction | None:
    reference = _transactions_by_connection.get(connection) if connection else None
    transaction = reference and reference()
    return transaction if transaction and transaction.scopes else None


def _execute(execute: Callable[..., None], cursor: Any, statement: str, *args: Any) -> None:
    execute(cursor, statement, *args)
    if (kind := classify_statement(statement)) == "read":
        return
    connection = (context := args[-1]) and context.root_connection
    if (transaction := _find_transaction(connection)) is None:
        return
    scope = transaction.scopes[-1]
    if connection not in scope.write_connections:
        if connections.is_autocommit(connection):
            return
        scope.write_connections[connection] = None
        _replace_state_token()
    if kind == "change" and len(scope.changes) < _MAX_TRACKED_CHANGES:
        # sqlite3 counts the rows of a RETURNING clause only as they are fetched.
        is_uncounted = connection.dialect.name == "sqlite" and cursor.description
        if cursor.rowcount or is_uncounted:
            scope.changes[statement] = context.compiled


def _on_error(context: ExceptionContext) -> None:
    if (transaction := _find_transaction(context.connection)) is None:
        return
    assert context.connection
    is_write = classify_statement(context.statement or "SELECT") != "read"
    if is_write and len(transaction.scopes) == 1 and find_deferred_writes(transaction.session):
        transaction.scopes[0].write_connections[context.connection] = None
    is_mysql = context.dialect.name in ("mysql", "mariadb")
    if is_mysql and context.original_exception.args[:1] == (_MYSQL_DEADLOCK_CODE,):
        # MySQL has rolled back, and an app that catches the error continues in a new transaction.
        transaction.join_deferred_writes()
        for scope in transaction.scopes:
            scope.drop_pending()


def _create_savepoint(create: Callable[..., None], connection: Connection, name: str) -> None:
    connections.begin_sqlite_write(connection)  # Or else its RELEASE would commit.
    create(connection, name)


def _commit(commit: Callable[..., None], proxy: object) -> None:
    connection = _find_open_connection(proxy)
    is_aborted = connection and connections.is_aborted(connection)
    if is_aborted and (transaction := _find_transaction(connection)):
        transaction.scopes[0].rolled_back = True
    commit(proxy)


def _roll_back(roll_back: Callable[..., None], proxy: object) -> None:
    """After the rollback, the database can no longer report untracked writes."""
    transaction = deferred_writes.get() and _find_transaction(_find_open_connection(proxy))
    if transaction and len(transaction.scopes) == 1:
        transaction.join_deferred_writes()
    roll_back(proxy)


def _find_open_connection(proxy: object) -> Connection | None:
    connection = _connections_by_proxy.get(id(proxy))
    return connection if connection and connection.in_transaction() else None


def _on_add(session: Session, _record: object) -> None:
    """`close()` expunges new records before it emits any transaction event."""
    _replace_state_token()
    if find_deferred_writes(session) and len((transaction := Transaction.of(session)).scopes) == 1:
        transaction.join_deferred_writes()


def _on_flush(session: Session, _context: object) -> None:
    transaction = Transaction.of(session)
    if transaction.is_committing():  # A `before_commit` listener may have made the first write.
        transaction.store_buffered_writes()
    elif len(transaction.scopes) == 1 and (root := transaction.scopes[0]).pending:
        is_saved = not (root.explicit or root.write_connections or transaction.is_job_owned)
        if is_saved and any(map(connections.is_autocommit, transaction.connections)):
            transaction.run_commit_actions(root)


def _on_before_commit(session: Session) -> None:
    transaction = Transaction.of(session)
    if transaction.is_job_owned and not session.in_nested_transaction():
        raise TransactionError(
            "A transactional job or a workflow must not call commit(): jobkit commits when the "
            "job or the step returns. Use flush() to get keys."
        )
    if not transaction.scopes:
        return
    if failure := transaction.scopes[-1].failure:
        raise EnqueueError(
            "This transaction cannot commit, because a job could not be stored in it. Roll it back."
        ) from failure
    transaction.scopes[-1].commit_count += 1
    if transaction.is_committing():
        transaction.store_buffered_writes()


def _on_commit(session: Session) -> None:
    if scopes := Transaction.of(session).scopes:
        scopes[-1].committed = True


def _on_rollback(session: Session) -> None:
    transaction = Transaction.of(session)
    if not transaction.scopes:
        return
    _replace_state_token()
    if session.in_nested_transaction():
        transaction.scopes[-1].rolled_back = True
        if deferred := find_deferred_writes(session):
            deferred.savepoint_index = len(deferred.writes)
    else:
        transaction.join_deferred_writes(is_rollback=True)
        transaction.scopes[0].rolled_back = True


def _on_transaction_end(session: Session, ended: SessionTransaction) -> None:
    transaction = Transaction.of(session)
    if ended.origin is SessionTransactionOrigin.SUBTRANSACTION or not transaction.scopes:
        return
    _replace_state_token()
    is_commit = transaction.scopes[0].committed
    transaction.end_scope()
    if is_commit and (deferred := find_deferred_writes(session)):
        try:
            deferred.send_all()
        except Exception as error:  # The commit has succeeded, so it must not raise.
            deferred.error = error
