"""The worker's thread that sends the outbox entries whose producer could not."""

from jobkit.core.adapter import Adapter
from jobkit.runtime.periodic_thread import PeriodicThread

POLL_INTERVAL = 1.0


def create_relay_thread(adapter: Adapter) -> PeriodicThread | None:
    """Return an unstarted thread, or None if `adapter` has no outbox in this app."""

    def relay_entries() -> float:
        with adapter.app_state.create_job_context():  # The app's engine events may need it.
            return 0 if adapter.relay_outbox() else POLL_INTERVAL

    return PeriodicThread("outbox relay", relay_entries) if adapter.uses_outbox else None
