"""Explains why one job is not making progress."""

from jobkit.adapters.stored import get_store
from jobkit.admin.formatting import format_count, format_duration
from jobkit.admin.status import read_workers
from jobkit.admin.workflows import has_started_compensation
from jobkit.config.queue_file import matches_queue
from jobkit.core.app_state import AppState
from jobkit.store.admission_rules import read_flow
from jobkit.store.queries.lookup import is_queue_paused
from jobkit.store.queries.records import JobRecord
from jobkit.store.schema import PAUSED_PREFIX, PENDING_ADMISSION


def list_job_warnings(app_state: AppState, record: JobRecord) -> list[str]:
    if record.state == "failed" and has_started_compensation(app_state, record.job_id):
        return ["It cannot be retried, because a compensation has started."]
    if record.state not in ("scheduled", "blocked", "ready", "running"):
        return []
    live_workers = [worker for worker in read_workers(app_state) if worker.alive]
    if record.state == "running":
        if any(worker.worker_id == record.worker_id for worker in live_workers):
            message = "It has been told to stop, and its worker is stopping it."
            return [message] if record.cancel_requested else []
        outcome = "cancel it" if record.cancel_requested else "recover the job"
        return [f"Its worker is not responding. A running supervisor will {outcome}."]
    if is_queue_paused(get_store(app_state), record.queue_name):
        return [f"Its queue, {record.queue_name}, is paused. It starts only after a resume."]
    if not any(matches_queue(worker.queues, record.queue_name) for worker in live_workers):
        return [f"No live worker serves its queue, {record.queue_name}."]
    return []


def explain_block(record: JobRecord) -> str | None:
    """Name the flow-control rule that a blocked job waits for."""
    key = record.blocked_on
    if key is None:
        return None
    if key == PENDING_ADMISSION:
        return "It waits for a worker to check it against its limits."
    if key.startswith(PAUSED_PREFIX):
        return "It is checked against its limits when its queue is resumed."
    group = key.partition(":")[2].rpartition(":")[0]
    flow = read_flow(record.stored_flow)
    if (limit := flow.limit) and limit.key == key:
        allowed = f"{format_count(limit.to, 'job')} at a time"
        return f"The concurrency limit of {group} is full: {allowed} with this key."
    if (rate := flow.rate) and rate.key == key:
        allowed = f"{format_count(rate.to, 'start')} in {format_duration(rate.per)}"
        return f"The rate limit of {group} is reached: {allowed} with this key."
    return f"It waits for another job of {group} with the same key."
