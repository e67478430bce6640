"""Selects the queues that a worker claims from next."""

import time
from collections.abc import Sequence

from jobkit.config.queue_file import matches_queue
from jobkit.payload import Payload
from jobkit.store import admission, claims
from jobkit.store.connections import NOTIFY_INTERVAL, Store
from jobkit.store.queue_groups import Claimer, QueueGroup

# Each claim scans the queues' heads first. A slow scan, as under an old snapshot, is limited to a
# share of the time, or to twice that share if an urgent job then starts within 0.1 s.
_SLOW_SCAN_THRESHOLD, _SCAN_TIME_SHARE = 0.002, 0.05
_FOLLOW_UP_DELAY = 2.5 * NOTIFY_INTERVAL
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 0.001, 0.05  # While another process locks the rows.


class QueueSelector:
    """Claims in the order of the patterns, and periodically rescans the queues' heads."""

    def __init__(
        self,
        store: Store,
        worker_id: int,
        patterns: Sequence[str],
        claim_state: claims.ClaimableState,
        poll_interval: float,
    ) -> None:
        self._store, self._patterns = store, patterns
        self._claim_state: claims.ClaimableState = claim_state
        self.poll_interval = poll_interval
        self._groups: list[QueueGroup] = []
        self._claimer = Claimer(store, worker_id, claim_state)
        self._last_group: QueueGroup | None = None
        self._was_admission_due = False
        self._notified_queue = ""
        self._retry_delay = _MIN_RETRY_DELAY
        self._rescan_at = self._poll_at = self._follow_up_at = self._last_scan_duration = 0.0

    @property
    def has_ready_queues(self) -> bool:
        return bool(self._groups)

    def notify_new_jobs(self, queue: str = "") -> None:
        """Poll now. Notifications are throttled, so also poll again after `_FOLLOW_UP_DELAY`."""
        now = time.monotonic()
        # After an idle period, no job precedes the one that caused the notification.
        is_idle = not self._groups and self._follow_up_at < now < self._poll_at
        self._notified_queue = queue if is_idle and matches_queue(self._patterns, queue) else ""
        self._poll_at, self._follow_up_at = 0.0, now + _FOLLOW_UP_DELAY

    def rewind(self) -> None:
        """Scan at the next claim, since this worker is releasing jobs behind its cursors."""
        self._rescan_at = self._poll_at = 0.0

    def get_poll_delay(self) -> float:
        """Return the seconds until `claim` should next be called."""
        return 0 if self._groups else max(self._poll_at - time.monotonic(), 0)

    def claim(self, limit: int) -> list[Payload]:
        notified_queue, self._notified_queue = self._notified_queue, ""
        if notified_queue and (payloads := self._claimer.claim_from_queue(notified_queue, 1)):
            return payloads
        is_scan_due = time.monotonic() >= (self._rescan_at if self._groups else self._poll_at)
        if is_scan_due and (payloads := self._claim_from_last_group(limit)):
            return payloads
        if is_scan_due:
            self._scan_queues(limit)
        claimed: list[Payload] = []
        while self._groups and not claimed:
            claimed, has_more = self._groups[0].claim(limit)
            if not (has_more and claimed):
                self._last_group = self._groups.pop(0)
                if has_more:
                    self._schedule_retry()
                elif not is_scan_due:
                    self._poll_at = 0  # Jobs may have arrived behind the cursor, or elsewhere.
        if claimed:
            self._retry_delay = _MIN_RETRY_DELAY
        return claimed

    def _claim_from_last_group(self, limit: int) -> list[Payload]:
        """While scans are slow, look after the cursor of an exhausted group before scanning."""
        if self._groups or not self._last_group or time.monotonic() >= self._rescan_at:
            return []
        if self._was_admission_due:
            admission.admit_jobs(self._store)
        return self._last_group.claim(limit)[0]

    def _schedule_retry(self) -> None:
        self._poll_at = time.monotonic() + self._retry_delay
        self._retry_delay = min(2 * self._retry_delay, _MAX_RETRY_DELAY)

    def _scan_queues(self, limit: int) -> None:
        started_at = time.monotonic()
        ready = claims.find_ready_queues(self._store, self._claim_state)
        self._last_group, self._was_admission_due = None, ready.admission_due
        admission_duration = 0.0
        if ready.admission_due and admission.admit_jobs(self._store):
            self._retry_delay = _MIN_RETRY_DELAY
            admission_duration = time.monotonic() - started_at
            ready = claims.find_ready_queues(self._store, self._claim_state)
        self._groups, unmatched, fair_queues = [], {*ready.queues}, {*ready.fair_queues}
        self._claimer.forget_queues_except(fair_queues)
        for pattern in self._patterns:
            if matched := {queue for queue in unmatched if matches_queue([pattern], queue)}:
                self._groups.append(QueueGroup(self._claimer, matched, fair_queues))
                unmatched -= matched
        if self._groups:
            self._groups[0].read_heads(limit)
        now = time.monotonic()
        # The minimum of two samples, since one slow scan may only have waited for the CPU.
        duration = now - started_at - admission_duration
        cost, self._last_scan_duration = min(duration, self._last_scan_duration), duration
        gap = cost / _SCAN_TIME_SHARE if cost > _SLOW_SCAN_THRESHOLD else 0
        self._rescan_at = now + min(gap, max(0.1, gap / 2))
        if ready.admission_due:
            self._schedule_retry()
        else:
            needs_follow_up = started_at < self._follow_up_at
            self._poll_at = self._follow_up_at if needs_follow_up else now + self.poll_interval
