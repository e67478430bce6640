"""Decides when a write to the queue happens: now, in the app's transaction, or later."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import chain
from typing import Any, cast

from sqlalchemy import Connection

from jobkit.core.adapter import Adapter
from jobkit.core.enqueue.deferred import get_deferred_writes
from jobkit.core.enqueue.queue_write import (
    QueueWrite,
    apply_write,
    send_now,
    with_app_database_errors,
)
from jobkit.errors import StoreError
from jobkit.orm.connections import is_autocommit
from jobkit.orm.pending_writes import CommitCallback, deferred_writes, find_deferred_writes
from jobkit.orm.session import is_same_engine
from jobkit.orm.transactions import Transaction
from jobkit.payload import Payload

type Operation[T] = Callable[[Connection | None], T]

#: While set, writes to the adapter are appended to the list, for its owner to apply on a store
#: connection. The owner then calls `Adapter.on_commit`.
write_buffer: ContextVar[tuple[Adapter, list[Operation[object]]] | None] = ContextVar(
    "jobkit.write_buffer", default=None
)


def send_jobs(
    adapter: Adapter,
    payloads: Sequence[Payload],
    operation: Operation[Any] | None = None,
    label: str | None = None,
) -> QueueWrite | None:
    """Send `payloads`, by `operation` if given, so that they commit with the app's writes.

    Return None if they were sent at once.
    """
    transaction = session_transaction = adapter.app_state.session.get_transaction()
    if not (transaction or write_buffer.get() or deferred_writes.get()):
        apply_write(adapter, payloads, operation)
        return None
    # For a deferred job, the database is asked about untracked writes only when it is due.
    if transaction and not (
        transaction.has_tracked_writes()
        or (not get_deferred_writes(adapter) and transaction.detect_untracked_writes())
    ):
        transaction = None
    if (write := postpone_write(transaction, adapter, payloads, operation, label)) is None:
        may_hold_locks = session_transaction and session_transaction.connections
        (send_now if may_hold_locks else apply_write)(adapter, payloads, operation)
    elif transaction:
        store_early(transaction, write)
    return write


def postpone_write(
    transaction: Transaction | None,
    adapter: Adapter,
    payloads: Sequence[Payload],
    operation: Operation[Any] | None = None,
    label: str | None = None,
) -> QueueWrite | None:
    """Buffer a write in `write_buffer`, `transaction` or the request. None if it is due now."""
    if (buffer := write_buffer.get()) and buffer[0] is adapter:
        write = QueueWrite(adapter, payloads, operation, label)
        buffer[1].append(write.apply_unless_dropped)
        if transaction and len(transaction.scopes) > 1:  # The savepoint's rollback drops it.
            write.mark_stored(lambda: None)
            transaction.scope.pending.append(write)
    elif transaction:
        transaction.on_commit(write := QueueWrite(adapter, payloads, operation, label))
    elif deferred := get_deferred_writes(adapter):
        deferred.writes.append(write := QueueWrite(adapter, payloads, operation, label))
    else:
        return None
    return write


def send_immediately(adapter: Adapter, payloads: Sequence[Payload]) -> QueueWrite | None:
    """Send `payloads` whether the app's transaction commits or not."""
    if transaction := get_blocking_transaction(adapter):
        transaction.on_end((write := QueueWrite(adapter, payloads)).run)
        write.is_buffered = False
        return write
    send_now(adapter, payloads)
    return None


def write_with_transaction[T](
    transaction: Transaction | None, adapter: Adapter, write: Operation[T], label: str
) -> T | None:
    """Call `write` so that it takes effect only if `transaction` commits. None if postponed.

    `write` is a `partial` of one of the adapter's outbox operations, with its store first.
    """
    buffer = write_buffer.get()
    if transaction is None and not (buffer and buffer[0] is adapter):
        if adapter.uses_outbox:  # The write may concern a job that is still in the outbox.
            with suppress(StoreError):
                relay = partial(adapter.relay_outbox, drain=True)
                adapter.app_state.session.call_without_sqlite_locks(relay)
        return cast("T", send_now(adapter, (), write))
    queue_write = postpone_write(transaction, adapter, (), write, label)
    assert queue_write
    if transaction:
        store_early(transaction, queue_write)
        if queue_write.is_buffered:  # Let a cancel find the jobs that are not stored either.
            transaction.buffered_payloads.update(
                (p.job_id, p) for p in get_pending_payloads(transaction)
            )
    return cast("T | None", queue_write.result)


def get_pending_payloads(transaction: Transaction) -> Iterator[Payload]:
    """The jobs that take effect if `transaction` commits."""
    deferred = find_deferred_writes(transaction.session)
    actions = chain.from_iterable(scope.pending for scope in transaction.scopes)
    for action in chain(deferred.writes if deferred else (), actions):
        if isinstance(action, QueueWrite):
            yield from action.payloads


def write_now[T](adapter: Adapter, write: Operation[T], label: str) -> T:
    """Call `write` on a separate connection, or on the app's if both share a SQLite file."""
    if (transaction := get_blocking_transaction(adapter)) is None:
        return cast("T", send_now(adapter, (), write))
    app_state = adapter.app_state
    try:
        result = write(with_app_database_errors(app_state.session.connection))
    except StoreError as error:
        transaction.mark_rollback_only(error)
        raise
    on_commit = partial(adapter.on_commit, ())
    transaction.on_commit(CommitCallback(on_commit, label, app_state.report_uncommitted))
    return result


def store_early(transaction: Transaction, write: QueueWrite) -> None:
    """Store the buffered `write` now, unless only the commit can tell where it belongs."""
    try:
        is_ready = transaction.is_committing() or with_app_database_errors(
            _can_store, transaction, write
        )
    except StoreError as error:
        transaction.mark_rollback_only(error)
        raise
    if is_ready:
        transaction.store_buffered_writes()


def _can_store(transaction: Transaction, write: QueueWrite) -> bool:
    adapter, session = write.adapter, write.adapter.app_state.session
    if adapter.transaction_support != "same_transaction" or not transaction.can_store_in_order():
        return False
    if len(session.engines) > 1 and (
        write.payloads
        or transaction.scope.buffered[1:]
        or find_deferred_writes(transaction.session)
    ):
        return False  # Jobs must also wait for a later write to another engine.
    engines = session.get_written_engines()
    if engines:
        return all(is_same_engine(engine, session.engine) for engine in engines)
    return not is_autocommit(session.connection())


def get_blocking_transaction(adapter: Adapter) -> Transaction | None:
    """The app's write transaction, if a second connection would wait for its lock."""
    return adapter.app_state.session.get_write_transaction() if adapter.has_single_writer else None
