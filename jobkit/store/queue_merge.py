"""Merges the ready jobs of many queues by priority and row id."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from sqlalchemy import select, tuple_

from jobkit.store.claims import INITIAL_CURSOR, Cursor
from jobkit.store.connections import Store
from jobkit.store.schema import jobs

_ENTRIES_PER_READ = 4000


class _UnreadQueue(NamedTuple):
    last_entry: Cursor
    name: str
    read_size: int


class QueueMerge:
    """A k-way merge that reads each queue in growing chunks.

    It reads every queue once, and then a constant number of index entries for each job.
    """

    def __init__(self, store: Store, queues: Sequence[str], state: str, batch_size: int) -> None:
        self._store, self._state = store, state
        read_size = 2 + 2 * batch_size // max(len(queues), 1)
        self._unread = [_UnreadQueue(INITIAL_CURSOR, name, read_size) for name in sorted(queues)]
        self._entries: list[Cursor] = []  # A heap, like `_unread`.

    def peek(self) -> Cursor | None:
        while self._unread and (not self._entries or self._unread[0].last_entry < self._entries[0]):
            self._read_entries()
        return self._entries[0] if self._entries else None

    def take(self, count: int, before: Cursor) -> list[Cursor]:
        """Remove and return up to `count` entries that precede `before`."""
        taken: list[Cursor] = []
        while len(taken) < count and (entry := self.peek()) and entry < before:
            taken.append(heappop(self._entries))
        return taken

    def put_back(self, entries: Iterable[Cursor]) -> None:
        for entry in entries:
            heappush(self._entries, entry)

    def _read_entries(self) -> None:
        """Read from the queue that holds up the merge, and from those that will do so next."""
        after, _, size = self._unread[0]
        queue_count = min(max(_ENTRIES_PER_READ // size, 1), len(self._unread))
        queues = [heappop(self._unread) for _ in range(queue_count)]
        heads = self._store.dialect.select_queue_heads(
            jobs.c.queue,
            [queue.name for queue in queues],
            size,
            jobs.c.state == self._state,
            tuple_(jobs.c.priority, jobs.c.id) > after,
        )
        entries_by_queue = defaultdict(list)
        with self._store.connect() as connection:
            for row, priority, name in connection.execute(select(heads)).all():
                entries_by_queue[name].append((priority, row))
        for last_entry, name, _ in queues:
            entries = entries_by_queue[name]
            self.put_back(entry for entry in entries if entry > last_entry)
            if len(entries) == size:
                next_size = min(2 * size, _ENTRIES_PER_READ)
                heappush(self._unread, _UnreadQueue(max(last_entry, *entries), name, next_size))
