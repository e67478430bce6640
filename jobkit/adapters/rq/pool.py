"""RQ's pool of worker processes, as `jobkit work` runs it."""

import signal
from multiprocessing import get_context
from multiprocessing.process import BaseProcess
from typing import Any

from rq.worker_pool import WorkerData, WorkerPool

from jobkit.adapters.broker import job_process
from jobkit.adapters.broker.adapter import redirect_loggers
from jobkit.adapters.broker.worker_plan import WorkerPlan
from jobkit.adapters.rq.adapter import RQAdapter
from jobkit.adapters.rq.worker import Worker
from jobkit.runtime.process_group import exit_with_parent, restore_default_signals
from jobkit.utils.logging import logger

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Pool(WorkerPool):
    def __init__(self, adapter: RQAdapter, plan: WorkerPlan) -> None:
        super().__init__(plan.patterns, adapter.redis, plan.processes)
        self._adapter, self._plan = adapter, plan
        self._has_worker_crashed = False

    def run(self) -> int:
        """Return the exit status: 1 if a worker crashed in a drain, which restarts none."""
        redirect_loggers("rq")
        self.start(burst=self._plan.drain, logging_level="WARNING")
        return int(self._plan.drain and self._has_worker_crashed)

    def start_workers(self, *args: Any, **kwargs: Any) -> None:
        super().start_workers(*args, **kwargs)
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, self.request_stop)
        self._plan.report_ready()

    def start_worker(self, *args: Any, **kwargs: Any) -> None:
        super().start_worker(*args, **kwargs)
        if self.status == self.Status.STOPPED:  # The signal arrived during the start.
            self.stop_workers()  # type: ignore[no-untyped-call]

    def get_worker_process(self, name: str, *_: Any, **__: Any) -> BaseProcess:
        return get_context("fork").Process(target=self._run_child_process, args=(name,))

    def handle_dead_worker(self, worker_data: WorkerData) -> None:
        super().handle_dead_worker(worker_data)
        if (exit_code := worker_data.process.exitcode) and self.status != self.Status.STOPPED:
            self._has_worker_crashed = True
            logger.error("Worker %d died, with status %d.", worker_data.pid, exit_code)

    def _run_child_process(self, name: str) -> None:
        restore_default_signals()  # No job runs until RQ installs its handlers.
        exit_with_parent()
        job_process.start_process_group()
        worker = Worker(self._plan.patterns, self._adapter, name=name)
        worker.work(burst=self._plan.drain, logging_level="WARNING")
