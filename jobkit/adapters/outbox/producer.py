"""Writes entries in the app's transaction, sends them after its commit, and deletes them."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection, Engine

from jobkit.adapters.outbox.messages import ENQUEUE, OutboxMessage
from jobkit.adapters.outbox.relay import RELAY_LEASE
from jobkit.adapters.outbox.tables import get_outbox_tables
from jobkit.core.adapter import OutboxWrite
from jobkit.errors import SchemaError, StoreError
from jobkit.orm.connections import begins_before_reads, disable_autocommit
from jobkit.orm.session import is_same_engine
from jobkit.payload import to_json
from jobkit.store.outbox import OutboxEntry, OutboxTable
from jobkit.utils.ids import generate_id
from jobkit.utils.logging import logger
from jobkit.utils.text import sanitize_text

if TYPE_CHECKING:
    from jobkit.adapters.outbox.adapter import OutboxAdapter

PRODUCER_LEASE = 5.0  # Seconds for which relays leave a new entry to its producer.
MAX_ENTRY_JOBS = 500
_DELETE_INTERVAL = 0.1  # Sent entries share one DELETE. A crash within it repeats their send.
_MAX_DELETE_DELAY = 1.0
_OUTAGE_PAUSE = 1.0  # After a failed send, commits do not wait for the adapter for this long.


class _StoredEntry(NamedTuple):
    entry: OutboxEntry
    messages: Sequence[OutboxMessage]
    tables: Sequence[OutboxTable]  # The first holds the entry, and the others its markers.


class OutboxProducer:
    def __init__(self, adapter: OutboxAdapter) -> None:
        self._adapter, self._app_state = adapter, adapter.app_state
        self._tables = list(get_outbox_tables(adapter.app_state).values())
        self._sent: dict[str, Sequence[OutboxTable]] = {}  # By entry id.
        self._deleted_at = self._paused_until = 0.0
        self._timer_pid = 0  # Of the process in which a timer is pending.

    def write(
        self, engines: Sequence[Engine], writes: Sequence[OutboxWrite]
    ) -> Callable[[], None] | None:
        tables = [t for t in self._tables if any(is_same_engine(e, t.engine) for e in engines)]
        if not (tables := tables or self._tables[:1]):
            return None
        connections = [self._connect(table) for table in tables]
        other_keys = to_json([table.bind_key for table in tables[1:]]) if tables[1:] else None
        name, now = self._adapter.outbox_name, self._app_state.now()
        stored: list[_StoredEntry] = []
        for messages, job_count in self._group_messages(writes):
            entry = OutboxEntry(
                generate_id(), name, other_keys, job_count, now, now + PRODUCER_LEASE
            )
            tables[0].insert_entry(connections[0], entry, to_json(messages))
            for index in range(1, len(tables)):
                tables[index].insert_part(connections[index], entry, -index)
            stored.append(_StoredEntry(entry, messages, tables))
        # A commit by the timer's thread would invalidate such a connection's next snapshot.
        may_delay_delete = not any(map(begins_before_reads, connections))
        needs_order = any(write.operation and not write.payloads for write in writes)

        def send() -> None:
            if stored:
                entries, stored[:] = stored[:], []
                self._send(entries, needs_order, may_delay_delete)

        return send

    def flush(self) -> None:
        """Delete the entries that have been sent."""
        # They stay in `_sent` meanwhile, so that a concurrent call does not return too early.
        sent, self._deleted_at = self._sent.copy(), time.monotonic()
        ids_by_table: dict[OutboxTable, list[str]] = {}
        for entry_id, tables in sent.items():
            for table in tables:
                ids_by_table.setdefault(table, []).append(entry_id)
        for table in filter(ids_by_table.__contains__, self._tables):  # Markers go last.
            try:
                table.delete_entries(ids_by_table[table])
            except StoreError as error:
                logger.warning("Sent jobs remain in the outbox, and may be sent again. %s", error)
        for entry_id in sent:
            self._sent.pop(entry_id, None)

    def _connect(self, table: OutboxTable) -> Connection:
        connection = self._app_state.session.connection(table.engine)
        if not table.exists(connection):
            raise SchemaError(
                f"jobkit's outbox table is missing from {table}. Run `jobkit db upgrade`."
            )
        disable_autocommit(connection)
        return connection

    def _group_messages(
        self, writes: Sequence[OutboxWrite]
    ) -> Iterator[tuple[list[OutboxMessage], int]]:
        """Yield each entry's messages and job count. Operations stay in one entry, in order."""
        if any(write.operation for write in writes):
            encode = self._adapter.encode_operation
            messages = [
                encode(operation) if operation else OutboxMessage(ENQUEUE, [list(payloads)])
                for payloads, operation in writes
            ]
            yield messages, sum(len(write.payloads) for write in writes)
            return
        payloads = [payload for write in writes for payload in write.payloads]
        for start in range(0, len(payloads), MAX_ENTRY_JOBS):
            chunk = payloads[start : start + MAX_ENTRY_JOBS]
            yield [OutboxMessage(ENQUEUE, [chunk])], len(chunk)

    def _send(
        self, entries: Sequence[_StoredEntry], needs_order: bool, may_delay_delete: bool
    ) -> None:
        """Runs after the commit, so it must not raise. A relay sends what it leaves."""
        adapter = self._adapter
        if time.monotonic() < self._paused_until:
            return
        try:
            if needs_order:  # As a cancel, it may concern the job of an earlier entry.
                adapter.relay_outbox(drain=True)
                return
            for entry, messages, tables in entries:
                if self._holds_lease(entry, tables[0]):
                    adapter.deliver(entry.entry_id, messages)
                    self._sent[entry.entry_id] = tables
                    self._schedule_flush(may_delay_delete)
        except Exception as error:
            if adapter.is_outage(error):
                self._paused_until = time.monotonic() + _OUTAGE_PAUSE
            logger.warning(
                "Committed jobs remain in the outbox until a worker relays them to %s. %s: %s",
                adapter.title,
                type(error).__name__,
                sanitize_text(str(error)),
            )

    def _holds_lease(self, entry: OutboxEntry, table: OutboxTable) -> bool:
        """After a slow commit or many sends, the producer competes with the relays."""
        now = self._app_state.now()
        if self._adapter.ignores_redeliveries or now < entry.leased_until - PRODUCER_LEASE / 2:
            return True
        return bool(table.acquire_leases([entry.entry_id], generate_id(), now, RELAY_LEASE))

    def _schedule_flush(self, may_delay: bool) -> None:
        has_timer = self._timer_pid == os.getpid()
        # A server that does not run threads between requests can delay the timer.
        max_delay = _MAX_DELETE_DELAY if has_timer else _DELETE_INTERVAL
        if not may_delay or time.monotonic() - self._deleted_at >= max_delay:
            self.flush()
        elif not has_timer:
            self._timer_pid = os.getpid()
            timer = threading.Timer(_DELETE_INTERVAL, self._flush_from_timer)
            timer.name, timer.daemon = "jobkit-outbox", False  # The interpreter waits for it.
            timer.start()

    def _flush_from_timer(self) -> None:
        self._timer_pid = 0
        if self._sent:
            with self._app_state.create_job_context():
                self.flush()
