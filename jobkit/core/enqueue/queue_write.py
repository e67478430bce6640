"""One postponed write to the queue, and how it is stored in the app's transaction."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, Self
from weakref import WeakKeyDictionary

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from jobkit import signals
from jobkit.core.adapter import Adapter, OutboxWrite
from jobkit.errors import EnqueueError, StoreError
from jobkit.orm.connections import disable_autocommit
from jobkit.orm.pending_writes import PendingWrite
from jobkit.orm.session import is_same_engine
from jobkit.payload import Payload
from jobkit.utils.blocking_calls import queue_calls
from jobkit.utils.greenlets import is_in_task_greenlet
from jobkit.utils.text import describe_driver_error

# For a send after the commit that has no outbox entry. The caller's request waits meanwhile.
_RETRY_DELAYS = (0.05, 0.25, 1.0)
# After one send has used its retries, later sends get one attempt each until this time.
_unavailable_until: WeakKeyDictionary[Adapter, float] = WeakKeyDictionary()


class QueueWrite(PendingWrite):
    """An enqueue of `payloads`, or any `operation` that takes the app's connection or None."""

    result: Any = None  # Of `operation`, once it has run on the app's connection.
    _after_commit: Callable[[], None] | None = None  # Set when it is stored in the transaction.

    def __init__(
        self,
        adapter: Adapter,
        payloads: Sequence[Payload],
        operation: Callable[[Connection | None], Any] | None = None,
        label: str | None = None,
    ) -> None:
        self.adapter = adapter
        self.payloads = payloads
        self._operation = operation
        self._label = label

    @property
    def label(self) -> str:
        counts = Counter(payload.job_class for payload in self.payloads)
        names = (name if count == 1 else f"{count} {name}" for name, count in counts.items())
        return self._label or ", ".join(names)

    def send(self) -> None:
        self.is_buffered = False
        send_now(self.adapter, self.payloads, self._operation)
        self.payloads, self._operation = (), None  # Each job references this object.

    def apply_unless_dropped(self, connection: Connection | None) -> None:
        self.is_buffered = False
        if self.is_dropped:
            return
        if self._operation:
            self._operation(connection)
        elif connection:
            self.adapter.enqueue_in_transaction(connection, self.payloads)
        else:
            self.adapter.enqueue(self.payloads)

    def mark_stored(self, after_commit: Callable[[], None]) -> None:
        self._after_commit = after_commit

    def run(self) -> None:
        if self._after_commit is None:
            self._send_with_retries()
        else:
            self._after_commit()
            if not self.is_buffered:  # Or else the owner of a `write_buffer` has yet to apply it.
                self.payloads, self._operation, self._after_commit = (), None, None

    def on_uncommitted(self, labels: list[str]) -> None:
        self.adapter.app_state.report_uncommitted(labels)

    def report_failure(self, error: Exception) -> None:
        app = self.adapter.app_state.app
        signals.enqueue_failed.emit(app, payloads=self.payloads, adapter=self.adapter, error=error)

    @classmethod
    def store_all(cls, writes: Sequence[Self]) -> None:
        writes_by_adapter: dict[Adapter, list[Self]] = {}
        for write in writes:
            write.is_buffered = False
            if write.adapter.transaction_support != "after_commit":
                writes_by_adapter.setdefault(write.adapter, []).append(write)
        for adapter, adapter_writes in writes_by_adapter.items():
            with_app_database_errors(cls._store, adapter, adapter_writes)

    @staticmethod
    def _store(adapter: Adapter, writes: Sequence[QueueWrite]) -> None:
        session = adapter.app_state.session
        engines = session.get_written_engines()
        is_shared = adapter.transaction_support == "same_transaction"
        if is_shared and all(is_same_engine(engine, session.engine) for engine in engines):
            QueueWrite._store_in_queue(adapter, session.connection(), writes)
            return
        entries = [OutboxWrite(write.payloads, write._get_partial()) for write in writes]
        if send := adapter.write_outbox(engines, entries):
            for write in writes:
                write.mark_stored(send)  # Only its first call sends.

    @staticmethod
    def _store_in_queue(
        adapter: Adapter, connection: Connection, writes: Sequence[QueueWrite]
    ) -> None:
        disable_autocommit(connection)
        for operation, group in groupby(writes, attrgetter("_operation")):
            first, *others = group
            payloads = list(first.payloads)
            for write in others:
                payloads += write.payloads
                write.mark_stored(lambda: None)
            if operation:
                for write in (first, *others):
                    write.result = operation(connection)
            else:
                adapter.enqueue_in_transaction(connection, payloads)
            first.mark_stored(partial(adapter.on_commit, payloads))

    def _get_partial(self) -> partial[Any] | None:
        assert self._operation is None or isinstance(self._operation, partial)
        return self._operation

    def _send_with_retries(self) -> None:
        adapter = self.adapter
        is_down = time.monotonic() < _unavailable_until.get(adapter, 0)
        for delay in (None,) if is_down else (*_RETRY_DELAYS, None):
            try:
                self.send()
                return
            except Exception as error:
                if adapter.runs_inline:
                    return  # The job has run, and its failure has been logged.
                if delay is None and isinstance(error, StoreError):
                    _unavailable_until[adapter] = time.monotonic() + sum(_RETRY_DELAYS)
                if delay is None or not isinstance(error, StoreError):
                    self.drop()
                    self.report_failure(error)
                    return
                time.sleep(delay)


def send_now(
    adapter: Adapter,
    payloads: Sequence[Payload],
    operation: Callable[[Connection | None], Any] | None = None,
) -> Any:
    """Apply a write on the adapter's own connection."""
    if adapter.has_single_writer:
        session = adapter.app_state.session
        return session.call_without_sqlite_locks(apply_write, adapter, payloads, operation)
    return apply_write(adapter, payloads, operation)


def apply_write(
    adapter: Adapter,
    payloads: Sequence[Payload],
    operation: Callable[[Connection | None], Any] | None,
) -> Any:
    if is_in_task_greenlet() and not adapter.runs_inline:  # Another async job may hold a lock.
        return queue_calls.call(partial(apply_write, adapter, payloads, operation))
    return operation(None) if operation else adapter.enqueue(payloads)


def with_app_database_errors[*A, T](function: Callable[[*A], T], *arguments: *A) -> T:
    """Call `function`, and raise `EnqueueError` if the app's database fails."""
    try:
        return function(*arguments)
    except DBAPIError as error:
        reason = describe_driver_error(error)
        raise EnqueueError(f"The app's database is not available: {reason}") from error
