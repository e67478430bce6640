"""Runs a worker's CPU-bound chunks one at a time. Contending for the GIL costs up to a quarter."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, process_time

_MIN_CPU_SHARE = 0.7
_LOCK_TIMEOUT = 0.25  # So that a blocked chunk delays the others only briefly.


class ChunkSerializer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cpu_bound_classes: dict[str, bool] = {}  # As of each class's latest chunk.

    @contextmanager
    def serialize(self, job_class: str) -> Iterator[None]:
        is_cpu_bound = self._cpu_bound_classes.get(job_class)
        is_locked = is_cpu_bound and self._lock.acquire(timeout=_LOCK_TIMEOUT)
        started_at, initial_cpu_time = monotonic(), process_time()
        try:
            yield
        finally:
            cpu_time, elapsed = process_time() - initial_cpu_time, monotonic() - started_at
            self._cpu_bound_classes[job_class] = cpu_time > _MIN_CPU_SHARE * elapsed
            if is_locked:
                self._lock.release()
