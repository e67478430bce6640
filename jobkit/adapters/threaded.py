"""The `async` adapter: a thread pool in the app's own process, over a store in memory."""

import atexit
import os
import threading
from typing import Self

from jobkit.adapters.stored import StoredAdapter
from jobkit.config.durations import Duration, to_seconds
from jobkit.config.queue_file import QueueConfig, WorkerConfig
from jobkit.core.adapter import FEATURES
from jobkit.core.app_state import AppState
from jobkit.runtime.background import BackgroundSupervisor
from jobkit.runtime.schedule_templates import load_file_schedules
from jobkit.runtime.supervisor.supervisor import Supervisor
from jobkit.store.connections import Store
from jobkit.store.queries.filters import JobFilter
from jobkit.store.queries.job_list import JobList
from jobkit.utils.logging import logger


class AsyncAdapter(StoredAdapter):
    """Needs no database and no worker. At exit it finishes what is due, and logs what it drops.

    Threads start as they are needed, up to `max_threads`. Those beyond `min_threads` end after
    `idletime` with nothing to do.
    """

    name = "async"
    features = frozenset(FEATURES.keys() - {"transactional", "isolation"})

    _background: BackgroundSupervisor
    _start_lock: threading.RLock
    _store: Store
    _pid: int

    def __init__(self, min_threads: int = 0, max_threads: int = 5, idletime: Duration = 60) -> None:
        if not 0 <= min_threads <= max_threads or max_threads < 1 or to_seconds(idletime) <= 0:
            raise ValueError(
                "AsyncAdapter needs 0 <= min_threads <= max_threads, at least one thread, "
                "and an idletime above zero."
            )
        self._config = WorkerConfig(
            threads=max_threads, min_threads=min_threads, idletime=to_seconds(idletime)
        )

    def bind_app_state(self, app_state: AppState) -> Self:
        bound = super().bind_app_state(app_state)
        bound._background = BackgroundSupervisor(
            app_state.app, bound._build_supervisor, Supervisor.drain
        )
        bound._start_lock = threading.RLock()
        bound._pid = 0
        return bound

    @property
    def store(self) -> Store:
        """Starts the threads too. A forked child starts with an empty queue."""
        if self._pid == os.getpid():  # Without the lock, which a fork would leave held forever.
            return self._store
        with self._start_lock:
            if self._pid != os.getpid():
                self._store, self._pid = self._create_store(), os.getpid()
                try:
                    self._background.start()
                except BaseException:
                    self._pid = 0
                    raise
                atexit.register(self.close)
            return self._store

    def close(self) -> None:
        if self._pid != os.getpid():
            return
        self._background.stop()
        waiting = JobFilter(states=("scheduled", "blocked", "suspended", "ready"))
        for job in JobList(self._store, waiting, self.app_state.loader.load):
            logger.warning(
                "Dropped the %s %s (Job ID: %s): the async adapter keeps nothing past exit.",
                job.state,
                job.job_class,
                job.job_id,
            )
        self._store.close()
        self._pid = 0
        atexit.unregister(self.close)

    def _build_supervisor(self) -> Supervisor:
        # recurring.yml belongs to the app's default adapter.
        schedules = load_file_schedules(self.app_state) if self.app_state.adapter is self else []
        return Supervisor(self.runtime_context, QueueConfig((self._config,)), schedules, fork=False)
