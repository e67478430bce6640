"""Which changes to a job's arguments and metadata reach its next run."""

import pytest

from jobkit import Job, rescue_from, retry_on
from tests.sample import kit, record_event
from tests.support.manual_worker import ManualWorker


@retry_on(KeyError, wait=0)
class PagingJob(Job):
    @rescue_from(EOFError)
    def reassign(self, error):
        self.args, self.kwargs["page"], self.metadata["host"] = (["new"],), 2, "backup"
        self.retry_job()

    @rescue_from(OSError)
    def change_in_place(self, error):
        self.args[0].append("added")
        self.retry_job()

    @rescue_from(ValueError)
    def change_nothing(self, error):
        self.retry_job()

    def perform(self, items, *, error, page=1):
        if self.executions > 1 or self.metadata:
            record_event("ran", [items, page, self.metadata])
            return
        items.pop()
        self.metadata["host"] = "primary"
        if error:
            errors = (EOFError, OSError, ValueError, KeyError, RuntimeError)
            raise next(cls for cls in errors if cls.__name__ == error)
        self.retry_job()


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("EOFError", [["new"], 2, {"host": "backup"}]),
        ("OSError", [["a", "added"], 1, {"host": "primary"}]),
        (None, [["a"], 1, {"host": "primary"}]),
        # The failed run's work on "b" was rolled back, so the next run must see it again.
        ("ValueError", [["a", "b"], 1, {"host": "primary"}]),
        ("KeyError", [["a", "b"], 1, {"host": "primary"}]),
    ],
)
def test_next_run_gets_the_changes(environment, error, expected):
    PagingJob.perform_later(["a", "b"], error=error)
    ManualWorker(environment).perform_due()
    assert environment.get_event_keys() == [expected]


def test_manual_retry_gets_the_metadata_of_the_failed_run(manual_worker):
    job = PagingJob.perform_later(["a", "b"], error="RuntimeError")
    manual_worker.perform_due()
    kit.retry(job.job_id)
    manual_worker.perform_due()
    assert manual_worker.environment.get_event_keys() == [[["a", "b"], 1, {"host": "primary"}]]
