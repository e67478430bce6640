"""What a job thread and an async job have in common: a slot that the watchdog checks."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING

from jobkit.core.execution.state import ExecutionState
from jobkit.errors import ConfigurationError, Interrupt
from jobkit.orm.thread_connections import ThreadConnections
from jobkit.runtime.stored_run import StoredRun
from jobkit.runtime.worker.shared_state import DEADLINE, ROW
from jobkit.runtime.worker.subprocesses import job_subprocesses, kill_subprocesses

if TYPE_CHECKING:
    import psutil

    from jobkit.runtime.worker.thread_pool import ThreadPool


class SlotRun(StoredRun, ABC):
    def __init__(self, pool: ThreadPool, slot_index: int) -> None:
        super().__init__(pool.context, pool.worker_id)
        self._pool, self._slot_index = pool, slot_index
        self._slot = pool.shared_state.get_slot(slot_index)
        self._subprocesses: list[psutil.Process] = []
        self._timeout = math.inf
        #: Set exactly while the job's own code runs, which is when it may be interrupted.
        self.current: ExecutionState | None = None
        self.started_at = 0.0
        self.interrupted_at: float | None = None

    @property
    @abstractmethod
    def owner_id(self) -> int | None:
        """The id under which `ThreadConnections` finds the job's connections."""

    @abstractmethod
    def interrupt(self, state: ExecutionState) -> None:
        """Raise `ForcedInterrupt` in the job, and end what it may be waiting for."""

    @property
    def row(self) -> int:
        return int(self._slot[ROW])

    @property
    def deadline(self) -> float:
        return self._slot[DEADLINE]

    def is_stopping(self) -> bool:
        return self._pool.is_stopping

    def begin(self, state: ExecutionState) -> None:
        if state.job.isolation == "process":
            self._reject_isolated_job(state)
        if not state.job.rerun_after_crash:
            super().begin(state)
        self._subprocesses = []
        job_subprocesses.set(self._subprocesses)
        self._timeout = state.timeout
        self.started_at = now = monotonic()
        # In a chunk, the row changes with each job, so that a crash counts against that job.
        self._slot[DEADLINE], self._slot[ROW] = now + self._timeout, state.payload.row
        self.current = state

    def progressed(self) -> None:
        if self.current:
            self._slot[DEADLINE] = monotonic() + self._timeout

    def disconnect_if_running(self, row: int) -> None:
        """End the transactions of a stuck job, whose locks would block other jobs."""
        if self.row == row:
            _run_in_background(ThreadConnections(self.owner_id).disconnect)

    def _cancel_waits(self, connections: ThreadConnections) -> None:
        if connections:
            _run_in_background(connections.cancel_statements)
        kill_subprocesses(self._subprocesses)

    @contextmanager
    def _pause_timeout(self) -> Iterator[None]:
        remaining = self._slot[DEADLINE] - monotonic()
        self._slot[DEADLINE] = math.inf
        try:
            yield
        finally:
            self._slot[DEADLINE] = monotonic() + remaining

    def _reject_isolated_job(self, state: ExecutionState) -> None:
        if self._pool.isolation:  # The class was imported after the worker had started.
            self._pool.isolation.add_class(state.payload.job_class)
            raise Interrupt
        raise ConfigurationError(
            f'{type(state.job).__name__} has isolation = "process", but this worker cannot fork. '
            "Run it with `jobkit work`, without --single-process or JOBKIT_RUN_WORKER."
        )


def _run_in_background(function: Callable[[], None]) -> None:
    """The watchdog must not wait for a database."""
    threading.Thread(target=function, name="jobkit-stop", daemon=True).start()
