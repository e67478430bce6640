"""How soon jobkit resumes a workflow, and what long histories and suspended workflows cost."""

import time
from itertools import batched
from statistics import median

from sqlalchemy import select

from benchmarks import timeline
from benchmarks.app.jobs import kit
from benchmarks.backends import jobkit
from benchmarks.backends.workflows import jobkit as workflows
from benchmarks.environment import SCALE_DOWN
from benchmarks.probes import Metrics
from benchmarks.probes.basics import IDLE_MILLISECONDS
from benchmarks.probes.resources import IDLE_SECONDS
from benchmarks.probes.timing import analyze_tables, compute_start_rate, time_drain
from benchmarks.probes.worker import Worker
from benchmarks.probes.workflows import warm_up
from jobkit.adapters.stored import get_store
from jobkit.core.app_state import get_app_state
from jobkit.store.schema import jobs, workflow_entries
from jobkit.utils.ids import generate_id

QUIET_WORKER_COMMAND = [*workflows.WORKER_COMMAND, "--log-level", "warning"]


def measure_resumption() -> Metrics:
    """Milliseconds from a child's end, and from `send_event`, until the workflow continues."""
    workflows.install()
    child_delays, event_delays = [], []
    with Worker(workflows.WORKER_COMMAND) as worker:
        warm_up(workflows, worker)
        for index, idle_milliseconds in enumerate(IDLE_MILLISECONDS):
            child_slot, parent_slot, event_slot = range(3 * index, 3 * index + 3)
            waiting_workflow = workflows.EventWorkflow.perform_later(event_slot)
            workflows.start_fan_out(range(child_slot, parent_slot))
            resumed_at = worker.wait_for_start(parent_slot)
            child_delays.append(resumed_at - timeline.get_start_time(child_slot))
            worker.wait_until(lambda: kit.counts()["suspended"] == 1)
            time.sleep(idle_milliseconds / 1000)
            sent_at = time.monotonic()
            kit.send_event(waiting_workflow.job_id, workflows.RESUME)
            event_delays.append(worker.wait_for_start(event_slot) - sent_at)
    return {"child": 1000 * median(child_delays), "event": 1000 * median(event_delays)}


def measure_long_history(step_count: int) -> Metrics:
    """Steps per second of one workflow, over 500 steps from step 100 and over its last 500."""
    workflows.install()
    with Worker(workflows.WORKER_COMMAND) as worker:
        workflows.SequenceWorkflow.perform_later(0, step_count)
        worker.wait_for_start(step_count - 1)
    start_times = timeline.get_start_times(range(step_count))
    return {
        "early": compute_start_rate(start_times[100:600]),
        "late": compute_start_rate(start_times[-500:]),
    }


def measure_with_suspended(workflow_count: int, backlog: int) -> Metrics:
    """An idle worker's CPU use, and its no-op drain, with this many suspended workflows."""
    workflows.install()
    workflow_count //= SCALE_DOWN
    workflows.EventWorkflow.perform_later(timeline.MUST_NOT_RUN)
    with Worker([*QUIET_WORKER_COMMAND, "--drain"]) as worker:
        worker.wait_for_exit()
    _copy_workflow(workflow_count - 1)
    if (suspended_count := kit.counts()["suspended"]) != workflow_count:
        raise RuntimeError(f"{suspended_count} of {workflow_count} workflows are suspended.")
    jobkit.enqueue_bulk(range(backlog))
    analyze_tables()
    with Worker(QUIET_WORKER_COMMAND) as worker:
        metrics = time_drain(worker, range(backlog), jobkit.count_unfinished)
        worker.wait_until(lambda: not jobkit.count_unfinished())
        cpu_seconds = worker.get_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        return metrics | {"cpu": 100 * (worker.get_cpu_seconds() - cpu_seconds) / IDLE_SECONDS}


def _copy_workflow(copy_count: int) -> None:
    """Copy the rows of the one stored workflow: a worker would take ten minutes for a million."""
    store = get_store(get_app_state())
    with store.transaction() as connection:
        originals = [
            (table, key, connection.execute(select(table)).mappings().one())
            for table, key in ((jobs, "job_id"), (workflow_entries, "workflow_id"))
        ]
        for job_ids in batched((generate_id() for _ in range(copy_count)), 10_000, strict=False):
            for table, key, row in originals:
                others = {n: [v] * len(job_ids) for n, v in row.items() if n not in ("id", key)}
                store.dialect.insert_many(connection, table, {key: job_ids, **others})
