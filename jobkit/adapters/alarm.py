"""Job timeouts for workers that run jobs in the main thread."""

import math
import signal
import threading
from typing import Any

from jobkit.core.definition import DEFAULT_TIMEOUT
from jobkit.core.execution.run import Run
from jobkit.core.execution.state import ExecutionState
from jobkit.errors import Interrupt, UnsupportedFeature
from jobkit.orm.thread_connections import ThreadConnections, track_connections
from jobkit.runtime.worker.subprocesses import (
    job_subprocesses,
    kill_subprocesses,
    track_subprocesses,
)

_REPEAT_INTERVAL = 5  # Seconds between interrupts, in case the job catches the first.


class AlarmRun(Run):
    """Interrupts a job with SIGALRM, which also ends a sleep or a socket read."""

    _timed_state: ExecutionState | None = None
    _previous_handler: Any
    _subprocesses: list[Any]

    def begin(self, state: ExecutionState) -> None:
        if threading.current_thread() is not threading.main_thread():
            if state.timeout not in (math.inf, DEFAULT_TIMEOUT):
                raise UnsupportedFeature(
                    f"{type(state.job).__name__} needs timeout, which the {self.adapter.name} "
                    "adapter does not support in a thread pool. Use a process pool."
                )
        elif state.timeout < math.inf:
            self._previous_handler = signal.signal(signal.SIGALRM, self._interrupt_job)
            track_connections()
            track_subprocesses()
            self._subprocesses = []
            job_subprocesses.set(self._subprocesses)
            self._timed_state = state
            self.progressed()

    def progressed(self) -> None:
        if self._timed_state:
            signal.setitimer(signal.ITIMER_REAL, self._timed_state.timeout, _REPEAT_INTERVAL)

    def end(self) -> None:
        if self._timed_state:
            self._timed_state = None
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, self._previous_handler)

    def _interrupt_job(self, *_: object) -> None:
        if self._timed_state:
            self._timed_state.stop_reason = "timeout"
            kill_subprocesses(self._subprocesses)  # A `with Popen()` block would wait for them.
            ThreadConnections(threading.get_ident()).cancel_statements()
            raise Interrupt
