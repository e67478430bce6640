"""A worker: job threads, a poller thread, and a watchdog on the calling thread."""

from collections.abc import Callable
from multiprocessing.connection import Connection

from jobkit import signals
from jobkit.config.queue_file import WorkerConfig
from jobkit.orm.connection_wait import enable_connection_wait
from jobkit.orm.nonblocking import make_nonblocking
from jobkit.orm.thread_connections import track_connections
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.periodic_thread import PeriodicThread
from jobkit.runtime.worker.async_pool import get_async_concurrency
from jobkit.runtime.worker.connection_monitor import ConnectionMonitor
from jobkit.runtime.worker.fork_server import ForkServer
from jobkit.runtime.worker.isolation import ProcessIsolation, find_isolated_classes
from jobkit.runtime.worker.job_process import MainThreadRun
from jobkit.runtime.worker.poller import Poller
from jobkit.runtime.worker.shared_state import SharedWorkerState
from jobkit.runtime.worker.subprocesses import track_subprocesses
from jobkit.runtime.worker.thread_pool import ThreadPool
from jobkit.runtime.worker.waker import Waker
from jobkit.runtime.worker.watchdog import STOP_GRACE_PERIOD, Watchdog
from jobkit.store import processes
from jobkit.store.claims import ClaimableState
from jobkit.utils.log_lines import flush_lines
from jobkit.utils.logging import logger

_WATCHDOG_INTERVAL = 0.1


class Worker:
    """Created in the supervisor, and run in a process or a thread of its own."""

    def __init__(
        self,
        context: RuntimeContext,
        supervisor_id: int,
        config: WorkerConfig,
        claim_state: ClaimableState,
        needs_fork_server: bool = False,
    ) -> None:
        self.id = processes.generate_process_id()
        self.config = config
        self.claim_state: ClaimableState = claim_state
        self.shared_state = SharedWorkerState(config.threads + get_async_concurrency(config))
        self._context, self._supervisor_id = context, supervisor_id
        self._pool: ThreadPool | None = None
        self._is_aborted = False
        self._needs_fork_server = needs_fork_server or claim_state == "isolated"

    def run(self, *, own_process: bool, check_parent: Callable[[], None] = lambda: None) -> None:
        """Run jobs until shutdown. `check_parent` is called several times a second."""
        app, store = self._context.app_state.app, self._context.store
        isolation = self._set_up_isolation() if own_process else None
        if own_process:
            self._context.app_state.cache_teardown_checks()
        track_connections()
        track_subprocesses()
        session = self._context.app_state.session
        for engine in session.engines.values():
            enable_connection_wait(engine, self.config.threads + get_async_concurrency(self.config))
        for engine in (*session.engines.values(), *session.async_engines):
            make_nonblocking(engine)
        signals.worker_started.emit(app, queues=self.config.queues)
        waker = Waker()
        pool = ThreadPool(
            self._context, self.id, self.config, self.shared_state, waker.wake, isolation
        )
        self._pool, watchdog = pool, Watchdog(pool, self.shared_state)
        poller = Poller(pool, self._supervisor_id, self.claim_state, self.shared_state, waker)
        poller_thread = PeriodicThread("worker", poller.tick)
        if not own_process:
            store.notify_callbacks.append(poller.notify_new_jobs)
        connection_monitor = ConnectionMonitor(store)
        flush_lines(logger, keeps_buffering=True)
        poller_thread.start()
        while not (poller_thread.join(_WATCHDOG_INTERVAL) or self._is_aborted):
            check_parent()
            watchdog.tick()
            flush_lines(logger, keeps_buffering=True)
            connection_monitor.tick()
            if own_process:  # A blocked thread ends only with its process.
                poller.stuck_rows = watchdog.get_rows_to_abandon()
                self._enforce_memory_limit(poller)
        poller_thread.stop(STOP_GRACE_PERIOD)
        if not own_process:
            store.notify_callbacks.remove(poller.notify_new_jobs)
        flush_lines(logger, keeps_buffering=False)
        pool.close()
        poller.close()
        waker.close()
        if isolation:
            isolation.close()
        signals.worker_stopped.emit(app, queues=self.config.queues)
        self.shared_state.mark_clean_exit()

    def stop(self) -> None:
        """Stop claiming, release unstarted claims, and exit once the running jobs have ended."""
        self.shared_state.begin_shutdown(timeout=self._context.app_state.settings.shutdown_timeout)
        if self._pool:
            self._pool.is_stopping = True
            self._pool.wake()

    def abort(self) -> None:
        """Interrupt every job and exit: the equivalent of a kill for a worker in a thread."""
        self.stop()
        self._is_aborted = True
        if self._pool:
            self._pool.drain_backlog()
            for run, state in self._pool.get_running_jobs():
                run.interrupt(state)

    def _set_up_isolation(self) -> ProcessIsolation:
        def run_job_process(slot_index: int, channel: Connection) -> int:
            slot = self.shared_state.get_slot(slot_index)
            return MainThreadRun(self._context, self.id, slot, channel).run_jobs(self.config)

        is_needed = self._needs_fork_server or find_isolated_classes()
        server = ForkServer(run_job_process) if is_needed else None
        return ProcessIsolation(server, self.shared_state, self.config, self.claim_state)

    def _enforce_memory_limit(self, poller: Poller) -> None:
        limit = self.config.max_memory
        # Before its first job, a replacement would use as much memory.
        if not limit or not poller.has_completed_job or self.shared_state.is_shutting_down:
            return
        import psutil

        if (rss := psutil.Process().memory_info().rss) > limit:
            logger.info("This worker uses %d MB, so it is being replaced.", rss >> 20)
            self.shared_state.begin_shutdown()
