"""The test kit forms chunks as a worker does."""

import pytest

from jobkit import Job, chunked, perform_all_later
from jobkit.testing import JobQueue
from tests.core.execution.chunked_jobs import BufferedJob


@chunked()
class InverseJob(Job):
    def perform(self, number):
        return 1 / number


def test_jobs_run_in_chunks_by_key_and_size(environment):
    with JobQueue(environment.app) as job_queue:
        perform_all_later(map(BufferedJob, ["a0", "b0", "a1", "a2", "a3", "a4", "a5"]))
        assert job_queue.perform_enqueued() == len(job_queue.performed) == 7
    assert environment.get_event_keys("chunk") == [["a0", "a1", "a2", "a3", "a4"], ["b0"], ["a5"]]


def test_replaced_result_skips_perform_chunk(environment):
    with JobQueue(environment.app) as job_queue:
        job_queue.replace_result(BufferedJob, None)
        perform_all_later(map(BufferedJob, ["a0", "a1"]))
        assert job_queue.drain() == 2
    assert environment.get_event_keys("chunk") == []


def test_error_of_one_job_hides_no_other_run_of_its_chunk(environment):
    with JobQueue(environment.app) as job_queue:
        perform_all_later(map(InverseJob, range(3)))
        with pytest.raises(ZeroDivisionError):
            job_queue.perform_enqueued()
        assert [job.status for job in job_queue.performed] == ["failed", "finished", "finished"]
        assert job_queue.perform_enqueued() == 0
