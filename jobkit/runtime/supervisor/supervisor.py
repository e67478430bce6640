"""Starts, monitors and replaces workers, and runs the heartbeat thread and the services."""

import threading
import time
from collections.abc import Sequence

from jobkit import signals
from jobkit.config.queue_file import QueueConfig, WorkerConfig
from jobkit.errors import StoreError
from jobkit.orm.connection_wait import get_pool_capacity
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.periodic_thread import PeriodicThread
from jobkit.runtime.process_group import reap_orphans
from jobkit.runtime.scheduler import Scheduler
from jobkit.runtime.supervisor.heartbeat import HeartbeatMonitor
from jobkit.runtime.supervisor.liveness_lock import LivenessLock
from jobkit.runtime.supervisor.services import Services
from jobkit.runtime.supervisor.worker_handles import (
    ProcessWorkerHandle,
    ThreadWorkerHandle,
    WorkerHandle,
)
from jobkit.runtime.worker.watchdog import STOP_GRACE_PERIOD
from jobkit.runtime.worker.worker import Worker
from jobkit.store import claims
from jobkit.store.processes import ProcessDetails
from jobkit.store.schedules import StoredSchedule
from jobkit.utils.logging import logger

_POLL_INTERVAL = 0.1
_BOOT_FAILURE_DELAY = 1.0
_THREAD_STOP_TIMEOUT = 10.0
_MAX_ISOLATED_JOBS = 64
# For each configured worker: how many replaced workers may still be finishing their jobs.
_MAX_DRAINING_WORKERS = 8


class Supervisor:
    def __init__(
        self,
        context: RuntimeContext,
        config: QueueConfig,
        schedules: Sequence[StoredSchedule] | None,
        *,
        fork: bool,
    ) -> None:
        """`schedules=None` disables recurring jobs. With `fork=False`, workers are threads."""
        self._context, self._app_state = context, context.app_state
        self._config, self._fork = config, fork
        self._queues = tuple(dict.fromkeys(q for worker in config.workers for q in worker.queues))
        self._scheduler = None if schedules is None else Scheduler(context, schedules)
        details = ProcessDetails(self._queues, schedules=tuple(s.name for s in schedules or ()))
        self._services = Services(context, config.dispatcher, self._scheduler)
        self._heartbeat = HeartbeatMonitor(
            context, details, self._get_worker_heartbeats, self._services.get_stalled_parts
        )
        self._heartbeat_thread = PeriodicThread("supervisor", self._heartbeat.tick)
        self._handles: tuple[WorkerHandle, ...] = ()
        self._spawn_at = self._fork_deadline = 0.0
        self._stop_deadline: float | None = None
        self._needs_fork_server = False

    def describe(self) -> list[str]:
        lines = [
            f"Queues: {', '.join(w.queues)} "
            f"(processes: {w.processes if self._fork else 1}, threads: {w.threads})"
            for w in self._config.workers
        ]
        keys = self._scheduler and self._scheduler.file_schedules
        return [*lines, f"Recurring: {', '.join(keys)}"] if keys else lines

    def boot(self) -> None:
        """Register in the store. Raises `StoreError` if it is unreachable."""
        in_memory = self._context.store.in_memory
        self._liveness_lock = None if in_memory else LivenessLock(self._heartbeat.id)
        try:
            self._heartbeat.register()
            if self._scheduler:
                self._scheduler.save_file_schedules()
        except BaseException:
            self._deregister()
            raise
        self._warn_of_small_pools()

    def _warn_of_small_pools(self) -> None:
        thread_count = max(worker.threads for worker in self._config.workers)
        for engine in self._app_state.session.engines.values():
            if (capacity := get_pool_capacity(engine)) and capacity < thread_count:
                logger.warning(
                    "%d threads share %d connections to %s, so jobs will wait for one. "
                    "Raise pool_size in the engine's options, or lower threads.",
                    thread_count,
                    capacity,
                    engine.url.set(query={}),
                )

    def run(self) -> None:
        """Supervise until stopped or drained."""
        if not self._fork:
            self._context.store.notify_callbacks.append(self._wake_dispatcher)
        try:
            while self._stop_deadline is None:
                self._reap_workers()
                self._kill_unhealthy_workers()
                self._replace_stuck_workers()
                self._spawn_missing_workers()
                if self._fork:
                    reap_orphans({handle.pid for handle in self._handles})
                time.sleep(_POLL_INTERVAL)
        finally:
            self._shut_down()
            if not self._fork:
                self._context.store.notify_callbacks.remove(self._wake_dispatcher)
            signals.supervisor_stopped.emit(self._app_state.app)

    def drain(self) -> None:
        """Make `run` return once nothing is due or running."""
        self._services.call_when_drained(self._queues, self.stop)

    def stop(self, *, immediately: bool = False) -> None:
        """Safe to call from a signal handler, or from another thread."""
        timeout = 0 if immediately else self._app_state.settings.shutdown_timeout
        # Part of the timeout is reserved for releasing the jobs that are still running.
        deadline = time.monotonic() + timeout - min(1.0, timeout / 4)
        self._stop_deadline = min(self._stop_deadline or deadline, deadline)

    def _wake_dispatcher(self) -> None:
        if self._context.store.in_memory:
            self._services.wake_dispatcher()

    def _get_worker_heartbeats(self) -> dict[int, float]:
        """Return the wall-clock time of each registered worker's last activity, by worker id."""
        offset = time.time() - time.monotonic()
        registered = [handle for handle in self._handles if handle.shared_state.heartbeat_at]
        return {
            h.worker.id: offset + min(h.get_last_activity(), h.shared_state.loop_blocked_at)
            for h in registered
        }

    def _reap_workers(self) -> None:
        exited = [handle for handle in self._handles if handle.has_exited()]
        self._needs_fork_server |= any(h.shared_state.needs_fork_server for h in self._handles)
        for handle in exited:
            self._handles = tuple(other for other in self._handles if other is not handle)
            job_outcomes = handle.get_running_job_outcomes()
            loss = handle.describe_loss(self._app_state.now())
            self._heartbeat.schedule_recovery(handle.worker.id, job_outcomes, loss)
            self._heartbeat_thread.wake()
            if not handle.shared_state.heartbeat_at:
                self._spawn_at = time.monotonic() + _BOOT_FAILURE_DELAY

    def _kill_unhealthy_workers(self) -> None:
        for handle in self._handles:
            if not handle.shared_state.is_clean_exit and (reason := self._get_kill_reason(handle)):
                logger.warning("Killing a worker, because %s.", reason)
                handle.loss_reason = reason
                handle.kill()

    def _get_kill_reason(self, handle: WorkerHandle) -> str | None:
        now, state = time.monotonic(), handle.shared_state
        if handle.worker.id in self._heartbeat.deregistered_worker_ids:
            return "it was declared dead and its jobs were requeued"
        if not handle.is_killable:
            return None
        if now > state.exit_deadline:
            return "its shutdown timeout has expired"
        # A stuck job delays no other job, but one that keeps the watchdog from running does.
        if state.watchdog_at < (cutoff := now - 3 * STOP_GRACE_PERIOD):
            overdue_rows = {row for row, deadline in state.get_running_rows() if deadline < cutoff}
            if overdue_rows - state.get_stuck_rows():
                return "a job holds the GIL past its timeout"
        # Not the poller's heartbeat: it also stops while the database has a table locked.
        responded_at = max(state.watchdog_at, handle.get_last_activity())
        silence = min(now - responded_at, self._heartbeat.get_healthy_duration())
        if silence > self._app_state.settings.alive_threshold:
            return "it has stopped responding" if state.heartbeat_at else "it did not start in time"
        return None

    def _replace_stuck_workers(self) -> None:
        """Only a process can be killed, so one with a stuck job exits after its other jobs."""
        states = [handle.shared_state for handle in self._handles]
        max_count = _MAX_DRAINING_WORKERS * sum(worker.processes for worker in self._config.workers)
        for state in states:
            if stuck_rows := state.get_stuck_rows():
                has_other_jobs = any(row not in stuck_rows for row, _ in state.get_running_rows())
                if not has_other_jobs or sum(s.is_shutting_down for s in states) < max_count:
                    state.begin_shutdown()

    def _spawn_missing_workers(self) -> None:
        missing = self._find_missing_workers() if time.monotonic() > self._spawn_at else []
        if missing and self._fork:
            if not self._stop_threads_before_fork():
                return
            self._services.disconnect()
        for config, claim_state in missing:
            worker = Worker(
                self._context, self._heartbeat.id, config, claim_state, self._needs_fork_server
            )
            try:
                handle_class = ProcessWorkerHandle if self._fork else ThreadWorkerHandle
                self._handles += (handle_class(worker),)
            except OSError as error:
                logger.error("Could not start a worker: %s", error)
                self._spawn_at = time.monotonic() + _BOOT_FAILURE_DELAY
            if claim_state == "isolated":
                self._heartbeat.has_isolated_jobs = False
        self._heartbeat_thread.start()
        self._services.start()

    def _stop_threads_before_fork(self) -> bool:
        """A fork is safest with no other thread running, and so no connection open."""
        now = time.monotonic()
        deadline = self._fork_deadline = self._fork_deadline or now + _THREAD_STOP_TIMEOUT
        # A thread that hangs must not prevent the fork.
        if not self._services.stop(_POLL_INTERVAL) and now < deadline:
            self._heartbeat_thread.start()
            return False
        if is_stopped := self._heartbeat_thread.stop(_POLL_INTERVAL):
            self._fork_deadline = 0.0
        return is_stopped

    def _find_missing_workers(self) -> list[tuple[WorkerConfig, claims.ClaimableState]]:
        active = [h.worker for h in self._handles if not h.shared_state.is_shutting_down]
        missing: list[tuple[WorkerConfig, claims.ClaimableState]] = []
        for config in self._config.workers:
            count = config.processes if self._fork else 1
            missing += [(config, "ready")] * (count - sum(w.config is config for w in active))
        if self._heartbeat.has_isolated_jobs and all(w.claim_state == "ready" for w in active):
            # Each job gets a process, so the neighbours of a crashing job keep their concurrency.
            thread_count = sum(worker.threads * worker.processes for worker in self._config.workers)
            is_serial = not self._fork or self._heartbeat.must_isolate_serially
            thread_count = 1 if is_serial else min(thread_count, _MAX_ISOLATED_JOBS)
            missing.append((WorkerConfig(self._queues, threads=thread_count), "isolated"))
        return missing

    def _shut_down(self) -> None:
        self.stop()
        self._services.stop(0)
        if job_count := sum(1 for h in self._handles for _ in h.shared_state.get_running_rows()):
            logger.info("Stopping, with %d running.", job_count)
        for handle in self._handles:
            handle.stop()
        while self._handles:
            assert self._stop_deadline
            if time.monotonic() > self._stop_deadline:
                for handle in self._handles:
                    handle.kill()
            self._heartbeat_thread.start()  # Otherwise a peer would requeue the running jobs.
            time.sleep(0.005)
            self._reap_workers()
        self._heartbeat_thread.stop(_POLL_INTERVAL)
        self._services.stop(_POLL_INTERVAL)
        self._deregister()

    def _deregister(self) -> None:
        """In a thread, since the store may hang. On failure, the next supervisor cleans up."""
        is_deregistered = threading.Event()

        def deregister() -> None:
            try:
                self._heartbeat.deregister()
                is_deregistered.set()
            except StoreError as error:
                logger.error("Could not release this supervisor's jobs. %s", error)

        thread = threading.Thread(target=deregister, daemon=True)
        thread.start()
        thread.join(max((self._stop_deadline or 0) - time.monotonic(), 0) + 0.5)
        if self._liveness_lock:
            self._liveness_lock.close(is_deregistered=is_deregistered.is_set())
