"""jobkit on RQ, whose queue has the same layout as RQ's own."""

from benchmarks.app.broker import (
    TUNED_WORKER_COMMAND,
    WORKER_COMMAND,
    enqueue_bulk,
    enqueue_each,
    install,
)
from benchmarks.backends.rq import count_unfinished

__all__ = [
    "TUNED_WORKER_COMMAND",
    "WORKER_COMMAND",
    "count_unfinished",
    "enqueue_bulk",
    "enqueue_each",
    "install",
]
