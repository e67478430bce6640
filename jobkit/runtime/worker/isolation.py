"""Decides which of a worker's jobs run in a process of their own, and keeps those processes."""

import time

from jobkit.config.queue_file import WorkerConfig
from jobkit.core.definition import job_classes
from jobkit.core.execution.run import Run
from jobkit.core.execution.state import ExecutionState
from jobkit.payload import Outcome, Payload
from jobkit.runtime.worker.fork_server import ForkServer
from jobkit.runtime.worker.job_process import JobProcess
from jobkit.runtime.worker.shared_state import SharedWorkerState
from jobkit.store.claims import ClaimableState
from jobkit.utils.logging import logger

_FORK_FAILURE_DELAY = 1.0


def find_isolated_classes() -> set[str]:
    """Return the stored names of the imported job classes with `isolation = "process"`."""
    return {name for name, cls in job_classes.items() if cls.isolation == "process"}


class ProcessIsolation:
    """One `JobProcess` for each slot, started at first use. Without `server`, none can start."""

    def __init__(
        self,
        server: ForkServer | None,
        shared_state: SharedWorkerState,
        config: WorkerConfig,
        claim_state: ClaimableState,
    ) -> None:
        self._server, self._shared_state, self._max_memory = server, shared_state, config.max_memory
        self._applies_to_all = claim_state == "isolated"  # These jobs were in several crashes.
        self._class_names = find_isolated_classes()
        self._idle_processes: dict[int, JobProcess] = {}
        self.is_available = server is not None

    def applies_to(self, payload: Payload) -> bool:
        return self._applies_to_all or payload.job_class in self._class_names

    def add_class(self, class_name: str) -> None:
        self._class_names.add(class_name)
        if not self._server:
            self._shared_state.request_fork_server()

    def run_job(self, slot_index: int, state: ExecutionState, run: Run) -> Outcome:
        assert self._server
        idle_process = self._idle_processes.pop(slot_index, None)
        try:
            process = idle_process or JobProcess(
                self._server, slot_index, self._shared_state.get_slot(slot_index)
            )
        except OSError as error:
            logger.error("Could not start a job process, so the worker is replaced: %s", error)
            self._shared_state.begin_shutdown()
            time.sleep(_FORK_FAILURE_DELAY)
            return Outcome("interrupted", executed=False)
        outcome = process.run_job(state, run)
        if outcome.kind == "crashed" and idle_process and not process.has_received_job():
            return self.run_job(slot_index, state, run)  # It died while idle, not from this job.
        is_too_large = self._max_memory and process.get_memory_size() > self._max_memory
        if state.stop_reason or outcome.kind == "crashed" or is_too_large:
            process.close()
        else:
            self._idle_processes[slot_index] = process
        return outcome

    def close(self) -> None:
        while self._idle_processes:
            self._idle_processes.popitem()[1].close()
        if self._server:
            self._server.close()
