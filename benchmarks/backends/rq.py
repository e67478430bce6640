"""RQ on Redis. It keeps no results."""

from redis import Redis
from rq import Queue

from benchmarks import timeline
from benchmarks.backends import build_python_command
from benchmarks.environment import URL

_queue = Queue(connection=Redis.from_url(URL))

WORKER_COMMAND = build_python_command("rq.cli", "worker", f"--url={URL}", "--quiet")
TUNED_WORKER_COMMAND = [*WORKER_COMMAND, "--worker-class=rq.SimpleWorker"]  # No fork for each job.


def install() -> None:
    """Redis has no tables."""


def enqueue_each(slots: range) -> None:
    for slot in slots:
        _queue.enqueue(timeline.record_start, slot, result_ttl=0)


def enqueue_bulk(slots: range) -> None:
    _queue.enqueue_many(
        Queue.prepare_data(timeline.record_start, (slot,), result_ttl=0) for slot in slots
    )


def count_unfinished() -> int:
    return _queue.count + _queue.started_job_registry.get_job_count(cleanup=False)
