"""A worker that a test drives from its own thread, one store operation at a time."""

from jobkit.config.queue_file import DispatcherConfig
from jobkit.core.execution.executor import execute
from jobkit.runtime.dispatcher import Dispatcher
from jobkit.runtime.schedule_templates import load_file_schedules
from jobkit.runtime.scheduler import Scheduler
from jobkit.runtime.stored_run import StoredRun
from jobkit.runtime.worker.queue_selector import QueueSelector
from jobkit.store import outcomes, processes
from tests.sample import kit


def get_job_states(*jobs):
    return [kit.find(job.job_id).state for job in jobs]


class ManualWorker:
    def __init__(self, environment):
        self.environment, self.app_state = environment, environment.app_state
        self.adapter = environment.app_state.adapter
        self.store = self.adapter.store
        self.id = processes.generate_process_id()
        file_schedules = load_file_schedules(self.app_state)
        details = processes.ProcessDetails(
            ("*",), 1, tuple(schedule.name for schedule in file_schedules)
        )
        processes.register_process(self.store, self.id, None, details)
        self.scheduler = Scheduler(self.adapter.runtime_context, file_schedules)
        self.scheduler.save_file_schedules()
        self.dispatcher = Dispatcher(
            self.adapter.runtime_context, DispatcherConfig(), self.scheduler
        )

    def dispatch(self):
        while self.dispatcher.dispatch_due_work() == 0:
            pass

    def claim(self, count=1, state="ready"):
        self.dispatch()
        return QueueSelector(self.store, self.id, ["*"], state, 0).claim(count)

    def record_outcome(self, payload, outcome):
        return outcomes.record_outcomes(self.store, self.id, {payload.row: outcome})

    def execute(self, payload):
        return execute(payload, StoredRun(self.adapter.runtime_context, self.id))

    def perform(self, payload):
        self.record_outcome(payload, self.execute(payload))

    def perform_due(self):
        while claimed := self.claim():
            self.perform(claimed[0])

    def advance_clock(self, seconds):
        self.app_state.clock_offset += seconds
        self.perform_due()
