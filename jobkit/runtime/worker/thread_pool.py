"""A worker's job threads. They exchange claimed jobs and outcomes with the poller in memory."""

import ctypes
import math
import threading
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from time import monotonic, sleep

from jobkit.config.queue_file import WorkerConfig
from jobkit.core.execution.chunked import execute_chunk
from jobkit.core.execution.executor import execute, instantiate_job
from jobkit.core.execution.state import ExecutionState
from jobkit.core.job import Job
from jobkit.errors import ForcedInterrupt
from jobkit.orm import listeners
from jobkit.orm.connection_wait import job_thread_state
from jobkit.orm.thread_connections import ThreadConnections
from jobkit.payload import FINISHED, Outcome, Payload
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.worker.chunk_serializer import ChunkSerializer
from jobkit.runtime.worker.isolation import ProcessIsolation
from jobkit.runtime.worker.shared_state import CLEANUP_TIMEOUT, DEADLINE, ROW, SharedWorkerState
from jobkit.runtime.worker.slot_run import SlotRun

SHORT_JOB_THRESHOLD = 0.05  # Only jobs that are shorter than this increase the prefetch count.
_TRIVIAL_JOB_THRESHOLD, _TRIVIAL_JOB_RUN_LENGTH, _YIELD_INTERVAL = 0.0001, 16, 0.01
_MAX_STORE_WAIT = 0.005


class ThreadPool:
    def __init__(
        self,
        context: RuntimeContext,
        worker_id: int,
        config: WorkerConfig,
        shared_state: SharedWorkerState,
        wake: Callable[[], None],
        isolation: ProcessIsolation | None = None,
    ) -> None:
        """`isolation` is None in a worker that does not own its process."""
        self.context, self.worker_id, self.config = context, worker_id, config
        self.shared_state, self.isolation = shared_state, isolation
        self._threads: list[JobThread | None] = [None] * config.threads
        self._threads_lock = threading.Lock()
        self.backlog: SimpleQueue[Payload | None] = SimpleQueue()
        #: The chunks that wait for a thread, by the row of the job that is in `backlog` for each.
        self.chunks: dict[int, list[Payload]] = {}
        self.chunk_serializer = ChunkSerializer()
        #: `AsyncPool` keeps its runs here, by slot.
        self.async_runs: list[SlotRun | None] = []
        self.finished: deque[Payload] = deque()
        self.other_outcomes: deque[tuple[Payload, Outcome]] = deque()
        self.short_job_count = 0
        #: The thread to which the others yield during a run of trivial jobs.
        self.active_thread: JobThread | None = None
        self.is_stopping = False
        #: `wake` is called once when a job ends with at most this many in the backlog.
        self.low_watermark = -1
        self.wake = wake
        #: The poller holds it while it writes to a SQLite file that jobs write to as well.
        self.store_lock = threading.Lock()

    def grow_to(self, demand: int) -> None:
        target_count = min(max(demand, self.config.min_threads), len(self._threads))
        with self._threads_lock:
            for _ in range(target_count - len(self._threads) + self._threads.count(None)):
                index = self._threads.index(None)
                thread = self._threads[index] = JobThread(self, index)
                thread.start()

    def remove_thread(self, thread: JobThread, *, min_count: int = 0) -> bool:
        """Free the thread's slot, unless that would leave fewer than `min_count` threads."""
        with self._threads_lock:
            if len(self._threads) - self._threads.count(None) <= min_count:
                return False
            self._threads[self._threads.index(thread)] = None
            return True

    def get_runs(self) -> list[SlotRun]:
        """Return the job threads, and the runs of async jobs."""
        return [run for run in (*self._threads, *self.async_runs) if run]

    def get_running_jobs(self) -> list[tuple[SlotRun, ExecutionState]]:
        return [(run, state) for run in self.get_runs() if (state := run.current)]

    def report_outcome(self, payload: Payload, outcome: Outcome) -> None:
        if outcome is FINISHED:
            self.finished.append(payload)
        else:
            outcome.exception = None
            self.other_outcomes.append((payload, outcome))

    def drain_backlog(self) -> list[Payload]:
        """Remove and return the unstarted jobs."""
        unstarted = []
        try:
            while payload := self.backlog.get_nowait():
                unstarted.append(payload)
        except Empty:
            pass
        return unstarted

    def close(self) -> None:
        self.drain_backlog()
        for _ in self._threads:
            self.backlog.put(None)


class JobThread(SlotRun):
    def __init__(self, pool: ThreadPool, slot_index: int) -> None:
        super().__init__(pool, slot_index)
        self._thread = threading.Thread(target=self._run_jobs, name="jobkit-job", daemon=True)
        self._interrupt_lock = threading.Lock()
        self._session_token = listeners.state_token

    def start(self) -> None:
        self._thread.start()

    @property
    def owner_id(self) -> int | None:
        return self._thread.ident

    def is_reusable(self) -> bool:
        return self.interrupted_at is None

    def end(self) -> None:
        with self._interrupt_lock:
            self.current = None
            self._slot[DEADLINE] += CLEANUP_TIMEOUT
            if self.interrupted_at:
                self._set_async_exception(None)  # A pending one must not be raised outside the job.

    def interrupt(self, state: ExecutionState) -> None:
        """Raise `ForcedInterrupt` in the job, and end what it may be waiting for."""
        with self._interrupt_lock:
            # `JobProcess` stops a job that runs in its own process.
            if self.current is not state or self.interrupted_at or state.run is not self:
                return
            connections = ThreadConnections(self.owner_id)
            self.interrupted_at = monotonic()
            self._set_async_exception(ctypes.py_object(ForcedInterrupt))
        self._cancel_waits(connections)

    def _run_in_process(self, isolation: ProcessIsolation, payload: Payload) -> Outcome:
        # It mirrors the process's state for the watchdog and the job monitor.
        state = ExecutionState(instantiate_job(Job, payload), payload, None, math.inf)
        self.started_at, self.current = monotonic(), state
        outcome = isolation.run_job(self._slot_index, state, self)
        self.current = None
        return outcome

    def _run_chunk(self, payloads: list[Payload]) -> Outcome:
        """Report the outcomes of all jobs but the first, whose outcome is returned."""
        with self._pool.chunk_serializer.serialize(payloads[0].job_class):
            started_at = monotonic()
            (_, first_outcome), *others = execute_chunk(payloads, self)
        for payload, outcome in others:
            self._pool.report_outcome(payload, outcome)
        self.started_at = started_at
        return first_outcome

    def _set_async_exception(self, error: object) -> None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread.ident or 0), error)

    def _run_jobs(self) -> None:
        pool, slot, backlog = self._pool, self._slot, self._pool.backlog
        idletime, store_lock, run_length = pool.config.idletime, pool.store_lock, 0
        isolation = pool.isolation if pool.isolation and pool.isolation.is_available else None
        job_thread_state.pause_timeout = self._pause_timeout
        while True:
            try:
                payload = backlog.get(timeout=idletime)
            except Empty:
                if pool.remove_thread(self, min_count=pool.config.min_threads):
                    return
                continue
            if payload is None:
                return
            slot[DEADLINE], slot[ROW] = math.inf, payload.row
            if pool.chunks and (chunk := pool.chunks.pop(payload.row, None)):
                outcome = self._run_chunk(chunk)
            elif isolation and isolation.applies_to(payload):
                outcome = self._run_in_process(isolation, payload)
            else:
                outcome = execute(payload, self)
            slot[ROW] = 0
            if self.interrupted_at:  # The interrupt may have corrupted thread-local state.
                self.current = None
                pool.remove_thread(self)
            if outcome is FINISHED:
                pool.finished.append(payload)
            else:
                pool.report_outcome(payload, outcome)
            if (seconds := monotonic() - self.started_at) < SHORT_JOB_THRESHOLD:
                pool.short_job_count += 1
            if backlog.qsize() <= pool.low_watermark:
                pool.low_watermark = -1
                pool.wake()
            if self.interrupted_at:
                return
            if store_lock.locked():
                self._wait_for_store()
            run_length = run_length + 1 if seconds < _TRIVIAL_JOB_THRESHOLD else 0
            if run_length > _TRIVIAL_JOB_RUN_LENGTH:
                run_length = 0
                self._yield_to_active_thread()

    def _wait_for_store(self) -> None:
        """If jobs use the session, the next would sleep in SQLite's busy handler for far longer."""
        if self._session_token is not listeners.state_token:
            self._session_token = listeners.state_token
            if self._pool.store_lock.acquire(timeout=_MAX_STORE_WAIT):
                self._pool.store_lock.release()

    def _yield_to_active_thread(self) -> None:
        """Trivial jobs do no I/O, so a second thread would only contend for the GIL."""
        pool, other = self._pool, self._pool.active_thread
        if other and other is not self and monotonic() - other.started_at < _YIELD_INTERVAL:
            previous_count = -math.inf
            while pool.short_job_count - previous_count >= _YIELD_INTERVAL / _TRIVIAL_JOB_THRESHOLD:
                previous_count = pool.short_job_count
                sleep(_YIELD_INTERVAL)
        pool.active_thread = self
