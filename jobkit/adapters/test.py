"""The `test` adapter: it records jobs, and runs them only on request."""

from collections.abc import Callable, Collection
from functools import cached_property

from jobkit.adapters.stored import StoredAdapter
from jobkit.config.queue_file import DispatcherConfig
from jobkit.core.definition import job_classes
from jobkit.core.execution.chunked import execute_chunk
from jobkit.core.execution.executor import execute
from jobkit.payload import Outcome, Payload
from jobkit.runtime.context import RuntimeContext
from jobkit.runtime.dispatcher import Dispatcher
from jobkit.runtime.schedule_templates import load_file_schedules
from jobkit.runtime.scheduler import Scheduler
from jobkit.runtime.stored_run import StoredRun
from jobkit.runtime.worker.outcome_writer import OutcomeWriter
from jobkit.store import claims, processes, simulation

_WORKER_ID = 1

type Performed = tuple[Payload, Outcome]


class TestAdapter(StoredAdapter):
    """The default while `app.testing` is on. The `job_queue` fixture drives it."""

    __test__ = False  # Not a test class, despite its name.
    name = "test"

    def perform_due(self) -> list[Performed]:
        """Run jobs, one at a time and in a worker's order, until none is due."""
        performed: list[Performed] = []
        while True:
            while self.scheduler.enqueue_due_ticks():
                pass
            if not (runs := self.perform_next()):
                return performed
            performed += runs

    def perform_next(
        self,
        job_ids: Collection[str] | None = None,
        create_run: Callable[[RuntimeContext, int], StoredRun] = StoredRun,
    ) -> list[Performed]:
        """Run the job or the chunk that a worker would take next. Only `job_ids` qualify."""
        self.dispatch()
        row = simulation.find_next_row(self.store, job_ids)
        if row is None:
            return []
        [payload] = claims.claim_rows(self.store, _WORKER_ID, [row], 1)
        run = create_run(self.runtime_context, _WORKER_ID)
        if others := self._claim_rest_of_chunk(payload, job_ids):
            performed = execute_chunk([payload, *others], run)
        else:
            performed = [(payload, execute(payload, run))]
        for payload, outcome in performed:
            self._writer.add(payload, outcome)
        while not self._writer.is_empty():
            self._writer.write_outcomes()
        return performed

    def advance(self, deadline: float) -> bool:
        """Run one job for `kit.wait_for_result`. False if nothing can happen by `deadline`."""
        return bool(self.perform_next())

    def dispatch(self) -> None:
        """Bring every job's state up to date with the clock. It fires no schedule."""
        while self._dispatcher.dispatch_due_work() == 0:
            pass

    def _claim_rest_of_chunk(
        self, first: Payload, job_ids: Collection[str] | None
    ) -> list[Payload]:
        cls = job_classes.get(first.job_class)
        if cls is None or (rule := cls._chunk_rule) is None:
            return []
        group = rule.get_group(cls, first)
        rows = [
            payload.row
            for payload in simulation.read_ready_jobs(self.store, first.job_class)
            if (job_ids is None or payload.job_id in job_ids)
            and rule.get_group(cls, payload) == group
        ][: rule.size - 1]
        return claims.claim_rows(self.store, _WORKER_ID, rows, len(rows)) if rows else []

    @cached_property
    def _writer(self) -> OutcomeWriter:
        return OutcomeWriter(self.runtime_context, _WORKER_ID)

    @cached_property
    def scheduler(self) -> Scheduler:
        """Has the schedules of recurring.yml, starting from its first use."""
        scheduler = Scheduler(self.runtime_context, load_file_schedules(self.app_state))
        scheduler.save_file_schedules()
        return scheduler

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        processes.register_process(
            self.store, _WORKER_ID, None, processes.ProcessDetails(("*",), 1)
        )
        return Dispatcher(self.runtime_context, DispatcherConfig(), None)
