"""A supervisor's handle on a worker, which runs in a forked process or in a thread."""

import os
import signal
import socket
import sys
import threading
import time
from abc import ABC, abstractmethod
from functools import partial

from jobkit.payload import Outcome
from jobkit.runtime.process_group import ProcessGroup, describe_exit
from jobkit.runtime.worker.worker import Worker
from jobkit.store.lost_workers import LostWorker
from jobkit.utils.logging import logger

# The poller reacquires the GIL after each statement. This interval costs CPU-bound jobs about 2%.
_SWITCH_INTERVAL = 0.0002
_GIL_HELD_THRESHOLD = 0.3  # Three missed passes of the watchdog.


class WorkerHandle(ABC):
    #: Whether `kill` terminates jobs that are blocked outside Python.
    is_killable: bool
    pid: int

    def __init__(self, worker: Worker) -> None:
        self.worker, self.shared_state = worker, worker.shared_state
        self._last_busy_at = time.monotonic()  # Its start, or when a job last held the GIL.
        #: Why the worker was lost, as a clause. None unless it died or was killed as unhealthy.
        self.loss_reason: str | None = None

    @abstractmethod
    def has_exited(self) -> bool: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...

    def is_suspended(self) -> bool:
        return False

    def get_last_activity(self) -> float:
        """Return when the poller last ran, or a job last kept it from the GIL."""
        now, state = time.monotonic(), self.shared_state
        is_gil_held = now > state.watchdog_at + _GIL_HELD_THRESHOLD and not self.is_suspended()
        if is_gil_held and {row for row, _ in state.get_running_rows()} - state.get_stuck_rows():
            self._last_busy_at = now
        return max(state.heartbeat_at, self._last_busy_at)

    def describe_loss(self, now: float) -> LostWorker | None:
        if self.loss_reason is None:
            return None
        worker, hostname = self.worker, socket.gethostname()
        return LostWorker(
            worker.id, hostname, self.pid, now, self.loss_reason, 0, worker.config.queues
        )

    def get_running_job_outcomes(self) -> dict[int, Outcome]:
        """Return an `Outcome` by row id for each job that was running when the worker exited."""
        now, state = time.monotonic(), self.shared_state
        default = (
            Outcome("abandoned", executed=False) if state.is_clean_exit else Outcome("crashed")
        )
        timed_out, stuck_rows = Outcome("timed_out", executed=False), state.get_stuck_rows()
        return {
            row: timed_out if now > deadline or row in stuck_rows else default
            for row, deadline in state.get_running_rows()
        }


class ThreadWorkerHandle(WorkerHandle):
    is_killable = False

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.pid = os.getpid()
        self._thread = threading.Thread(
            target=lambda: worker.run(own_process=False), name="jobkit-watchdog", daemon=True
        )
        self._thread.start()

    def has_exited(self) -> bool:
        return self.shared_state.is_clean_exit or not self._thread.is_alive()

    def stop(self) -> None:
        self.worker.stop()

    def kill(self) -> None:
        self.worker.abort()
        self.shared_state.mark_clean_exit()


class ProcessWorkerHandle(WorkerHandle):
    """Forked, so that it starts in milliseconds and shares the app's memory."""

    is_killable = True

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self._is_stopped = self._has_exited = False
        self._group = ProcessGroup(partial(self._run_worker, os.getpid()), self._handle_sigterm)
        self.pid = self._group.pid

    def has_exited(self) -> bool:
        if not self._has_exited:
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid:
                self._is_stopped = os.WIFSTOPPED(status)
                self._has_exited = not (self._is_stopped or os.WIFCONTINUED(status))
            if self._has_exited:
                self._clean_up(status)
        return self._has_exited

    def is_suspended(self) -> bool:
        return self._is_stopped

    def stop(self) -> None:
        self.shared_state.begin_shutdown()
        os.kill(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        self.shared_state.mark_clean_exit()
        self._group.kill()

    def _clean_up(self, status: int) -> None:
        state = self.shared_state
        is_expected = state.is_clean_exit or (state.is_shutting_down and not state.heartbeat_at)
        if not is_expected:
            logger.error("Worker %d died: %s.", self.pid, describe_exit(status))
            self.loss_reason = f"it died with {describe_exit(status)}"
        if not is_expected or any(state.get_running_rows()):
            self._group.kill_remaining_members()  # They must not overlap with their job's next run.
        self._group.close()

    def _run_worker(self, parent_pid: int) -> int:
        def exit_if_orphaned() -> None:
            if os.getppid() != parent_pid:
                os.killpg(0, signal.SIGKILL)

        # Not `exit_with_parent`, whose signal can precede and so prevent the kill of the group.
        exit_if_orphaned()
        sys.setswitchinterval(_SWITCH_INTERVAL)
        self.worker.run(own_process=True, check_parent=exit_if_orphaned)
        return 0

    def _handle_sigterm(self) -> None:
        if not self.shared_state.heartbeat_at:  # Still starting, so it has no claims.
            self.shared_state.mark_clean_exit()
            os._exit(0)
        self.worker.stop()
