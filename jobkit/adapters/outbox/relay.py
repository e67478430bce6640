"""Sends the outbox entries that their producer left, because it died or its send failed."""

import time
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import msgspec

from jobkit.adapters.outbox.messages import OutboxMessage
from jobkit.adapters.outbox.tables import get_outbox_tables
from jobkit.store.outbox import OutboxEntry, OutboxTable
from jobkit.utils.ids import generate_id
from jobkit.utils.logging import logger

if TYPE_CHECKING:
    from jobkit.adapters.outbox.adapter import OutboxAdapter

RELAY_LEASE = 10.0  # Seconds after which another relay takes over from one that died.
PARTIAL_COMMIT_TIMEOUT = 600.0  # For the last database of a transaction to commit.
RECEIPT_RETENTION = 86_400.0  # Counted back from the oldest entry.
_MAX_PAGE_ENTRIES, _MAX_PAGE_JOBS = 200, 1000
_PRUNE_INTERVAL = 60.0

_decode_messages = msgspec.json.Decoder(list[OutboxMessage]).decode


class OutboxRelay:
    def __init__(self, adapter: OutboxAdapter) -> None:
        self._adapter, self._app_state = adapter, adapter.app_state
        self._tables = get_outbox_tables(adapter.app_state)
        #: By table, the last entry that was skipped, so that it cannot hold up newer ones.
        self._cursors: dict[OutboxTable, str] = {}
        self._prune_at = 0.0

    def relay(self, drain: bool) -> int:
        """Send one page from each table, or with `drain` all pages. Return the entry count."""
        sent_count, first_error = 0, None
        for table in self._tables.values():
            try:
                if table.exists():
                    sent_count += self._relay_table(table, drain)
            except Exception as error:
                first_error = first_error or error
        if first_error:
            raise first_error
        if not drain and time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + _PRUNE_INTERVAL
            self._prune()
        return sent_count

    def _relay_table(self, table: OutboxTable, drain: bool) -> int:
        sent_count, cursor = 0, "" if drain else self._cursors.pop(table, "")
        while entries := self._find_page(table, cursor, drain):
            sent_count += self._relay_page(table, entries)
            cursor = entries[-1].entry_id
            if sent_count and not drain:
                self._cursors[table] = cursor
                break
        return sent_count

    def _find_page(self, table: OutboxTable, cursor: str, drain: bool) -> list[OutboxEntry]:
        name, now = self._adapter.outbox_name, self._app_state.now()
        entries = table.find_entries(name, cursor, now, drain, _MAX_PAGE_ENTRIES)
        job_counts = accumulate(entry.job_count for entry in entries)
        return entries[: max(sum(count <= _MAX_PAGE_JOBS for count in job_counts), 1)]

    def _relay_page(self, table: OutboxTable, entries: Sequence[OutboxEntry]) -> int:
        adapter, lease_id, started_at = self._adapter, generate_id(), self._app_state.now()
        entry_ids = [entry.entry_id for entry in entries if self._is_committed(table, entry)]
        # Without leases, no entry is ever sent ahead of one that a dead relay had taken.
        uses_leases = not adapter.ignores_redeliveries
        if uses_leases and entry_ids:
            leased_ids = table.acquire_leases(entry_ids, lease_id, started_at, RELAY_LEASE)
            entry_ids = [entry_id for entry_id in entry_ids if entry_id in leased_ids]
        bodies = table.read_bodies(entry_ids)
        sent_ids: list[str] = []
        try:
            for entry_id in filter(bodies.__contains__, entry_ids):
                if uses_leases and self._app_state.now() > started_at + RELAY_LEASE / 2:
                    break
                self._deliver(table, entry_id, bodies[entry_id])
                sent_ids.append(entry_id)
        finally:
            self._delete(table, [entry for entry in entries if entry.entry_id in sent_ids])
            if uses_leases and len(sent_ids) < len(entry_ids):
                table.release_leases(entry_ids, lease_id)
        return len(sent_ids)

    def _deliver(self, table: OutboxTable, entry_id: str, body: str) -> None:
        adapter = self._adapter
        try:
            messages = [
                OutboxMessage(name, adapter.decode_arguments(name, arguments))
                for name, arguments in _decode_messages(body)
            ]
            adapter.deliver(entry_id, messages)
        except Exception as error:
            if not (adapter.ignores_redeliveries and adapter.is_outage(error)):
                self._cursors[table] = entry_id
            raise

    def _is_committed(self, table: OutboxTable, entry: OutboxEntry) -> bool:
        """Whether all databases of the entry's transaction have committed."""
        if all(
            other.exists() and other.has_marker(entry.entry_id)
            for other in self._get_marker_tables(entry)
        ):
            return True
        if self._app_state.now() > entry.created_at + PARTIAL_COMMIT_TIMEOUT:
            logger.error(
                "Dropped the outbox entry %s with %d jobs: its transaction committed in %s, "
                "but not in all of the binds %s.",
                *(entry.entry_id, entry.job_count, table, entry.other_bind_keys),
            )
            self._delete(table, [entry])
        return False

    def _get_marker_tables(self, entry: OutboxEntry) -> list[OutboxTable]:
        keys = msgspec.json.decode(entry.other_bind_keys or "[]", type=list[str])
        return [self._tables[key] for key in keys if key in self._tables]

    def _delete(self, table: OutboxTable, entries: Sequence[OutboxEntry]) -> None:
        table.delete_entries([entry.entry_id for entry in entries])
        for entry in entries:
            for other in self._get_marker_tables(entry):
                if other.exists():
                    other.delete_entries([entry.entry_id])

    def _prune(self) -> None:
        tables = [table for table in self._tables.values() if table.exists()]
        now = self._app_state.now()
        oldest = min((table.measure_backlog()[2] or now for table in tables), default=now)
        for table in tables:
            table.prune_markers(oldest - RECEIPT_RETENTION)
        self._adapter.prune_receipts(oldest - RECEIPT_RETENTION)
