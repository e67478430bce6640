"""What every workflow engine does: run steps in sequence, and run children in parallel."""

import time
from statistics import median
from typing import cast

from benchmarks import timeline
from benchmarks.backends import import_backend
from benchmarks.backends.workflows import STEP_COUNT, WorkflowBackend
from benchmarks.environment import SCALE_DOWN
from benchmarks.probes import Metrics
from benchmarks.probes.basics import IDLE_MILLISECONDS
from benchmarks.probes.timing import analyze_tables
from benchmarks.probes.worker import Worker

_WARM_UP_SLOT = 1_000_000


def measure_steps(workflow_count: int) -> Metrics:
    """Steps per second, from the first step until the store has no unfinished workflow."""
    backend, slots = _load_backend(), range(workflow_count * STEP_COUNT)
    for first_slot in slots[::STEP_COUNT]:
        backend.start_sequence(first_slot)
    analyze_tables()
    with Worker(backend.WORKER_COMMAND) as worker:
        worker.wait_until(lambda: timeline.all_started(slots))
        worker.wait_until(lambda: not backend.count_unfinished())
        ended_at = time.monotonic()
    return {"steps": len(slots) / (ended_at - timeline.get_start_times(slots)[0])}


def measure_fan_out(child_count: int) -> Metrics:
    """Children per second, from the parent's enqueue until it has all their results."""
    backend, slots = _load_backend(), range(child_count // SCALE_DOWN)
    with Worker(backend.WORKER_COMMAND) as worker:
        warm_up(backend, worker)
        started_at = time.monotonic()
        backend.start_fan_out(slots)
        return {"children": len(slots) / (worker.wait_for_start(slots.stop) - started_at)}


def measure_latency() -> Metrics:
    """Milliseconds from the enqueue call to the last step's start, on an idle worker."""
    backend, durations = _load_backend(), []
    with Worker(backend.WORKER_COMMAND) as worker:
        warm_up(backend, worker)
        for index, idle_milliseconds in enumerate(IDLE_MILLISECONDS):
            time.sleep(idle_milliseconds / 1000)
            started_at = time.monotonic()
            backend.start_sequence(index * STEP_COUNT)
            durations.append(worker.wait_for_start((index + 1) * STEP_COUNT - 1) - started_at)
    return {"latency": 1000 * median(durations)}


def warm_up(backend: WorkflowBackend, worker: Worker) -> None:
    backend.start_sequence(_WARM_UP_SLOT)
    worker.wait_for_start(_WARM_UP_SLOT + STEP_COUNT - 1)
    worker.wait_until(lambda: not backend.count_unfinished())


def _load_backend() -> WorkflowBackend:
    backend = cast(WorkflowBackend, import_backend("workflows"))
    backend.install()
    return backend
