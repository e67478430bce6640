"""Claims from a set of queues: by priority, then by age, and within a fair queue by turn."""

from collections.abc import Sequence, Set
from heapq import heappop, heappush
from itertools import batched

from sqlalchemy import select

from jobkit.payload import Payload
from jobkit.store import claims
from jobkit.store.connections import Store
from jobkit.store.fair_share import FairShareCursor
from jobkit.store.queue_merge import QueueMerge
from jobkit.store.schema import jobs

# Other workers can claim the selected rows first. After this many attempts, the caller rescans.
_MAX_ATTEMPTS = 8
_LAST_CURSOR: claims.Cursor = (2**31, 0)


class Claimer:
    """One worker's claims, and its positions among share keys, which outlast each scan."""

    def __init__(self, store: Store, worker_id: int, state: claims.ClaimableState) -> None:
        self.store, self._worker_id = store, worker_id
        self.state: claims.ClaimableState = state
        self._fair_cursors: dict[tuple[str, int], FairShareCursor] = {}

    def claim_from_queue(
        self, queue: str, limit: int, after: claims.Cursor = claims.INITIAL_CURSOR
    ) -> list[Payload]:
        return claims.claim_jobs(self.store, self._worker_id, queue, limit, after, self.state)

    def claim_rows(self, rows: list[int], limit: int) -> list[Payload]:
        return claims.claim_rows(self.store, self._worker_id, rows, limit, self.state)

    def claim_in_turn(self, queue: str, priority: int, limit: int) -> list[Payload] | None:
        """Return None if `queue` has no ready job of `priority`."""
        if (queue, priority) not in self._fair_cursors:
            self._fair_cursors[queue, priority] = FairShareCursor(self.store, queue, priority)
        if not (rows := self._fair_cursors[queue, priority].take(limit)):
            del self._fair_cursors[queue, priority]
            return None
        claimed = {payload.row: payload for payload in self.claim_rows(rows, limit)}
        return [claimed[row] for row in rows if row in claimed]

    def forget_queues_except(self, queues: Set[str]) -> None:
        cursors = self._fair_cursors.items()
        self._fair_cursors = {key: cursor for key, cursor in cursors if key[0] in queues}


class QueueGroup:
    """The queues that one pattern matched in one scan."""

    def __init__(self, claimer: Claimer, queues: Set[str], fair_queues: Set[str]) -> None:
        self._claimer = claimer
        self._queues, self._fair_queues = [*queues - fair_queues], [*queues & fair_queues]
        self._is_one_queue = len(self._queues) == 1 and not self._fair_queues
        self._cursor = claims.INITIAL_CURSOR
        self._merge: QueueMerge | None = None
        self._fair_heads: list[tuple[claims.Cursor, str]] = []  # A heap.

    def read_heads(self, limit: int) -> None:
        """Do the reading that grows with the number of queues, if it has not been done."""
        if self._merge or self._is_one_queue:
            return
        store = self._claimer.store
        self._merge = QueueMerge(store, self._queues, self._claimer.state, limit)
        self._merge.peek()
        for queues in batched(self._fair_queues, 2000, strict=False):
            self._read_fair_heads(queues)

    def _read_fair_heads(self, queues: Sequence[str]) -> None:
        store = self._claimer.store
        entries: list[tuple[int, int, str]] = []
        for state in ("fair", "ready"):
            heads = store.dialect.select_queue_heads(jobs.c.queue, queues, 1, jobs.c.state == state)
            with store.connect() as connection:
                entries += connection.execute(
                    select(heads.c.priority, heads.c.id, heads.c.group_key)
                )
        first_entries = {queue: (priority, row) for priority, row, queue in sorted(entries)[::-1]}
        for queue, entry in first_entries.items():
            heappush(self._fair_heads, (entry, queue))

    def claim(self, limit: int) -> tuple[list[Payload], bool]:
        """Claim up to `limit` jobs in order. Also return whether more may be ready."""
        if self._is_one_queue:
            if claimed := self._claimer.claim_from_queue(self._queues[0], limit, self._cursor):
                self._cursor = claims.get_cursor(claimed[-1])
            return claimed, claims.is_full_claim(claimed, limit)
        self.read_heads(limit)
        assert self._merge
        for attempt in range(_MAX_ATTEMPTS):
            fair_head, queue = self._fair_heads[0] if self._fair_heads else (_LAST_CURSOR, "")
            # Extra entries replace those that other workers claim first.
            if entries := self._merge.take((2 * limit + 32) << attempt, fair_head):
                if claimed := self._claimer.claim_rows([row for _, row in entries], limit):
                    last_entry = claims.get_cursor(claimed[-1])
                    self._merge.put_back(entry for entry in entries if entry > last_entry)
                    return claimed, bool(self._fair_heads or self._merge.peek())
            elif not self._fair_heads:
                return [], False
            elif (turns := self._claimer.claim_in_turn(queue, fair_head[0], limit)) is None:
                heappop(self._fair_heads)
                self._read_fair_heads([queue])
            elif turns:
                return turns, True
        return [], True
