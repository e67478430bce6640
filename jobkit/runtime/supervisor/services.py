"""The threads of a supervisor that make jobs ready: dispatcher, scheduler and outbox relay."""

from collections.abc import Callable, Sequence
from functools import partial

from jobkit.config.queue_file import DispatcherConfig, matches_queue
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.dispatcher import Dispatcher
from jobkit.runtime.outbox_relay import create_relay_thread
from jobkit.runtime.periodic_thread import PeriodicThread
from jobkit.runtime.scheduler import Scheduler
from jobkit.runtime.scheduler_threads import SchedulerThreads
from jobkit.store import claims, maintenance

_DRAIN_POLL_INTERVAL = 0.1
_MAX_STALLED_PARTS = 10


class Services:
    """Each has its own thread, so that one which is blocked delays none of the others."""

    def __init__(
        self, context: RuntimeContext, config: DispatcherConfig, scheduler: Scheduler | None
    ) -> None:
        self._context = context
        dispatcher_thread = PeriodicThread("dispatcher", self._run_dispatcher)
        self.wake_dispatcher = dispatcher_thread.wake
        self._scheduler = scheduler and SchedulerThreads(context, scheduler, self.wake_dispatcher)
        self._dispatcher = Dispatcher(context, config, self._scheduler)
        relay_thread = create_relay_thread(context.adapter)
        self._threads = [dispatcher_thread, relay_thread] if relay_thread else [dispatcher_thread]
        self._drain: tuple[Sequence[str], Callable[[], None]] | None = None

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, timeout: float) -> bool:
        """Return whether every thread has exited, apart from those blocked in a schedule."""
        results = [thread.stop(timeout) for thread in self._threads]
        # The scheduler's threads come last, since the dispatcher starts them.
        return (not self._scheduler or self._scheduler.stop(timeout)) and all(results)

    def disconnect(self) -> None:
        """Close the app's connections, so that a forked worker inherits none."""
        if self._scheduler:
            self._scheduler.close_sqlite_connections()
        self._context.app_state.session.disconnect()

    def call_when_drained(self, patterns: Sequence[str], callback: Callable[[], None]) -> None:
        """Call `callback` once nothing is due or running in the queues that match `patterns`."""
        self._drain = patterns, callback
        self.wake_dispatcher()

    def get_stalled_parts(self) -> tuple[str, ...]:
        """Name what has made no progress for `alive_threshold`."""
        threshold = self._context.app_state.settings.alive_threshold
        parts = [f"the {t.name}" for t in self._threads if t.get_stall_duration() > threshold]
        if self._scheduler:
            parts += self._scheduler.get_stalled_parts(threshold)
        return tuple(parts[:_MAX_STALLED_PARTS])

    def _run_dispatcher(self) -> float:
        delay = self._dispatcher.tick()
        if not self._drain:
            return delay
        patterns, callback = self._drain
        if self._is_drained(partial(matches_queue, patterns)):
            callback()
        return min(delay, _DRAIN_POLL_INTERVAL)

    def _is_drained(self, serves_queue: Callable[[str], bool]) -> bool:
        store, adapter = self._context.store, self._context.adapter
        if self._scheduler and not self._scheduler.is_idle(_DRAIN_POLL_INTERVAL):
            return False
        if any(map(serves_queue, claims.find_ready_queues(store).queues)):
            return False
        if adapter.uses_outbox:
            with adapter.app_state.create_job_context():
                if adapter.relay_outbox(drain=True):
                    return False
        # An in-memory store drains at the app's exit, which must not wait for a rate window.
        return maintenance.is_drained(store, serves_queue, await_rates=not store.in_memory)
