"""When each job started, in memory shared by all of a trial's processes.

A job is given a slot number and writes one float, so recording needs no lock and no I/O.
"""

import mmap
import os
from time import monotonic

from benchmarks.environment import DIRECTORY

CAPACITY = 2_000_000

# Slots for jobs that are not being timed.
UNTIMED = CAPACITY - 1
MUST_NOT_RUN = CAPACITY - 2


def _map_shared_floats() -> memoryview[float]:
    with (DIRECTORY / "timeline").open("a+b") as file:
        os.ftruncate(file.fileno(), CAPACITY * 8)
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


_start_times = _map_shared_floats()


def record_start(slot: int) -> None:
    _start_times[slot] = monotonic()


def get_start_time(slot: int) -> float:
    """Zero until the job has started."""
    return _start_times[slot]


def any_started(slots: range) -> bool:
    return any(_start_times[slots.start : slots.stop])


def all_started(slots: range) -> bool:
    # Backwards, so that polling stops at the first slot it reads and leaves the CPU to the worker.
    return all(_start_times[slots.start : slots.stop][::-1])


def get_start_times(slots: range) -> list[float]:
    """The times of the jobs that have started, earliest first."""
    return sorted(filter(None, _start_times[slots.start : slots.stop]))
