"""Jobs with `isolation = "process"`. A worker that has not imported them has no fork server."""

import threading

from jobkit import Job
from tests.runtime.jobs import ShellJob, SlowStatementJob
from tests.sample import record_event, wait_at_barrier
from tests.sample.jobs.basic import EchoJob, FailingJob
from tests.sample.jobs.checkpointed import ImportJob
from tests.sample.jobs.faulty import HangJob, MemoryGrowthJob, PoisonJob


class IsolatedJob(Job):
    isolation = "process"

    def perform(self, key=None):
        record_event("ran", key, is_main=threading.current_thread() is threading.main_thread())


class IsolatedProgressJob(IsolatedJob):
    def perform(self):
        self.report_progress(3, 10)
        wait_at_barrier("barrier")


class IsolatedEchoJob(EchoJob):
    isolation = "process"


class IsolatedFailingJob(FailingJob):
    isolation = "process"


class IsolatedHangJob(HangJob):
    isolation = "process"


class IsolatedPoisonJob(PoisonJob):
    isolation = "process"


class IsolatedShellJob(ShellJob):
    isolation = "process"


class IsolatedStatementJob(SlowStatementJob):
    isolation = "process"


class IsolatedImportJob(ImportJob):
    isolation = "process"


class IsolatedMemoryJob(MemoryGrowthJob):
    isolation = "process"
