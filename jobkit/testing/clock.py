"""The queue's clock in a test. It keeps running, and jumps from one event to the next."""

import math
import time

from jobkit.adapters.test import TestAdapter
from jobkit.runtime.schedule_templates import parse_stored_schedule
from jobkit.store import maintenance, schedules


class Clock:
    """Works in offsets from real time, so that a slow machine misses nothing that was due."""

    def __init__(self, adapter: TestAdapter) -> None:
        self._adapter, self._app_state = adapter, adapter.app_state

    def advance_to_next_event(self, *, ticks: bool, max_offset: float = math.inf) -> bool:
        """Go to the next thing that falls due. False if none does by the offset `max_offset`."""
        pending = maintenance.get_pending_maintenance(self._adapter.store)
        times = (pending.next_job, pending.next_hold, pending.next_tick if ticks else None)
        upcoming = [at - time.time() for at in times if at is not None]
        if not upcoming or min(upcoming) > max_offset:
            return False
        self._app_state.clock_offset = max(self._app_state.clock_offset, min(upcoming))
        return True

    def skip_missed_ticks(self) -> None:
        """Skip the ticks that fell due while no schedule was fired."""
        store, now = self._adapter.store, self._app_state.now()
        for missed in schedules.find_schedules(store, due_by=now):
            next_tick = parse_stored_schedule(missed.schedule, missed.zone).get_next_tick(now)
            schedules.advance_schedules(store, [schedules.Advance(missed, next_tick, None)])
