"""What every queue does: enqueue singly and in bulk, drain a backlog, pick up a job when idle."""

import time
from statistics import median

from benchmarks.backends import load_backend
from benchmarks.probes import Metrics
from benchmarks.probes.timing import analyze_tables, measure_enqueue_rate, time_drain
from benchmarks.probes.worker import Worker

ENQUEUE_SECONDS = 0.7
BULK_SIZE = 1000
# Spread evenly, so that jobs arrive at every phase of a polling worker's sleep.
IDLE_MILLISECONDS = range(50, 251, 11)
_WORKER_COMMANDS = {
    "default": "WORKER_COMMAND",
    "tuned": "TUNED_WORKER_COMMAND",
    "no_history": "NO_HISTORY_WORKER_COMMAND",
}


def measure_single() -> Metrics:
    send = load_backend().enqueue_each
    return {"single": measure_enqueue_rate(send, chunk=100, seconds=ENQUEUE_SECONDS)}


def measure_bulk() -> Metrics:
    send = load_backend().enqueue_bulk
    return {"bulk": measure_enqueue_rate(send, chunk=BULK_SIZE, seconds=ENQUEUE_SECONDS)}


def measure_drain(backlog: int, settings: str = "tuned") -> Metrics:
    backend, slots = load_backend(), range(backlog)
    for first in slots[::BULK_SIZE]:
        backend.enqueue_bulk(slots[first : first + BULK_SIZE])
    analyze_tables()
    with Worker(getattr(backend, _WORKER_COMMANDS[settings])) as worker:
        return time_drain(worker, slots, backend.count_unfinished)


def measure_pickup() -> Metrics:
    """From the enqueue call to the job's start, on a default worker that has gone idle."""
    backend = load_backend()
    delays = []
    backend.enqueue_each(range(1))
    with Worker(backend.WORKER_COMMAND) as worker:
        worker.wait_for_start(0)
        for slot, idle in enumerate(IDLE_MILLISECONDS, start=1):
            time.sleep(idle / 1000)
            called = time.monotonic()
            backend.enqueue_each(range(slot, slot + 1))
            delays.append(worker.wait_for_start(slot) - called)
    return {"pickup": 1000 * median(delays)}
