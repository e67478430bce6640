"""Process isolation: a job thread passes its jobs to a process, which is reused until a stop.

The thread sends a `Payload`, then possibly "shutdown" or a `StopReason`. The process answers with
an `Outcome`. The job's deadline and progress are in the thread's slot of shared memory.
"""

import math
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from time import monotonic

import msgspec

from jobkit import signals
from jobkit.config.queue_file import WorkerConfig
from jobkit.core.execution.executor import execute, report_progress
from jobkit.core.execution.run import Run
from jobkit.core.execution.state import ExecutionState
from jobkit.errors import ForcedInterrupt
from jobkit.orm.thread_connections import ThreadConnections, track_connections
from jobkit.payload import FINISHED, Outcome, Payload, StopReason
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.process_group import describe_exit
from jobkit.runtime.stored_run import StoredRun
from jobkit.runtime.worker.fork_server import ForkServer
from jobkit.runtime.worker.shared_state import CLEANUP_TIMEOUT, DEADLINE, DONE, IS_RECEIVED, TOTAL
from jobkit.utils.logging import logger

_POLL_INTERVAL = 0.05
_KILL_DELAY = 0.4  # From the interrupt to SIGKILL, so that a stop takes less than a second.
_EXIT_TIMEOUT = 3.0
_INTERRUPT_SIGNAL = signal.SIGUSR2


class JobProcess:
    """The worker's side. Only one job thread uses it."""

    def __init__(self, server: ForkServer, slot_index: int, slot: memoryview[float]) -> None:
        self._server, self._slot = server, slot
        self._pid, self._connection = server.start_process(slot_index)

    def has_received_job(self) -> bool:
        """Whether the process read the job of the last `run_job` call."""
        return bool(self._slot[IS_RECEIVED])

    def get_memory_size(self) -> int:
        """Return the resident size in bytes, or 0 if the process has exited."""
        import psutil

        with suppress(psutil.Error):
            return psutil.Process(self._pid).memory_info().rss
        return 0

    def run_job(self, state: ExecutionState, run: Run) -> Outcome:
        """Run `state.payload`, and stop it once `state.stop_reason` is set."""
        self._slot[IS_RECEIVED], self._slot[DONE] = False, math.nan
        try:
            self._connection.send(state.payload)
            if outcome := self._wait_for_outcome(state, run):
                return FINISHED if outcome == FINISHED else outcome
        except EOFError, OSError:
            pass
        cause = self.kill()
        if state.stop_reason == "cancel":
            return Outcome("cancelled")
        if state.stop_reason == "timeout":
            return Outcome("timed_out", executed=False)
        when = "during" if self.has_received_job() else "before"
        logger.error("A job process died %s job %s: %s.", when, state.payload.job_id, cause)
        return Outcome("crashed")

    def _wait_for_outcome(self, state: ExecutionState, run: Run) -> Outcome | None:
        """Return None if the process has died or must be killed."""
        connection, slot = self._connection, self._slot
        kill_at, is_shutdown_sent = math.inf, False
        while not connection.poll(_POLL_INTERVAL):
            # The process moves its deadline once the job's code has ended and error handlers run.
            if monotonic() > max(kill_at, slot[DEADLINE]):
                return None
            if state.stop_reason and kill_at == math.inf:
                kill_at = slot[DEADLINE] = monotonic() + _KILL_DELAY
                connection.send(state.stop_reason)
            elif run.is_stopping() and not is_shutdown_sent:
                is_shutdown_sent = True
                connection.send("shutdown")
            if not math.isnan(done := slot[DONE]):
                report_progress(state, done, None if math.isnan(slot[TOTAL]) else slot[TOTAL])
        outcome: Outcome = connection.recv()
        return outcome

    def close(self) -> None:
        """Let the idle process emit `worker_stopped` and flush its logs, then kill it."""
        with suppress(OSError):
            self._connection.send(None)
            self._connection.poll(_EXIT_TIMEOUT)
        self.kill()

    def kill(self) -> str:
        """Kill the process and its subprocesses. Return how it exited."""
        if not self._connection.closed:
            self._connection.close()
            with suppress(OSError):  # If the server has died, so has the process.
                return describe_exit(self._server.kill_process(self._pid))
        return "its fork server exited"


class MainThreadRun(StoredRun):
    """The process's side. Jobs run on the main thread, where a signal interrupts a system call."""

    def __init__(
        self, context: RuntimeContext, worker_id: int, slot: memoryview[float], channel: Connection
    ) -> None:
        super().__init__(context, worker_id)
        self._slot, self._channel = slot, channel
        self._payloads: SimpleQueue[Payload | None] = SimpleQueue()
        self._current: ExecutionState | None = None
        self._stop_reason: StopReason | None = None
        self._is_stopping = False
        self._statements_cancelled = threading.Event()

    def run_jobs(self, config: WorkerConfig) -> int:
        track_connections()
        # Otherwise a process that a job forks would hide this one's death from the worker.
        os.register_at_fork(after_in_child=self._channel.close)
        signal.signal(_INTERRUPT_SIGNAL, self._raise_interrupt)
        threading.Thread(target=self._receive_messages, name="jobkit-channel", daemon=True).start()
        signals.worker_started.emit(self.app_state.app, queues=config.queues)
        while payload := self._payloads.get():
            self._slot[IS_RECEIVED] = True
            outcome = execute(payload, self)
            self._channel.send(msgspec.structs.replace(outcome, exception=None))
        signals.worker_stopped.emit(self.app_state.app, queues=config.queues)
        return 0

    def is_stopping(self) -> bool:
        return self._is_stopping

    def begin(self, state: ExecutionState) -> None:
        super().begin(state)
        self._current = state
        state.stop_reason = state.stop_reason or self._stop_reason
        self.progressed()

    def progressed(self) -> None:
        if (state := self._current) and not self._stop_reason:
            self._slot[DEADLINE] = monotonic() + state.timeout
            if state.progress:
                done, total = msgspec.json.decode(state.progress)
                self._slot[TOTAL], self._slot[DONE] = math.nan if total is None else total, done

    def end(self) -> None:
        self._current = None
        self._slot[DEADLINE] += CLEANUP_TIMEOUT

    def _receive_messages(self) -> None:
        while True:
            try:
                message = self._channel.recv()
            except EOFError, OSError:
                os.killpg(0, signal.SIGKILL)
            if message == "shutdown":
                self._is_stopping = True
            elif isinstance(message, str):
                self._interrupt_job("cancel" if message == "cancel" else "timeout")
            else:
                self._payloads.put(message)

    def _interrupt_job(self, reason: StopReason) -> None:
        self._stop_reason = reason
        if state := self._current:
            state.stop_reason, thread_id = reason, threading.main_thread().ident or 0
            connections = ThreadConnections(thread_id)
            signal.pthread_kill(thread_id, _INTERRUPT_SIGNAL)
            connections.cancel_statements()
            self._statements_cancelled.set()

    def _raise_interrupt(self, *_: object) -> None:
        if self._current and self._stop_reason:
            # The interrupt closes the connection, after which its statement cannot be cancelled.
            self._statements_cancelled.wait(_KILL_DELAY / 2)
            raise ForcedInterrupt
