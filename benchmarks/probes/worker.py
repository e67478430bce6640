"""Runs a worker and reads its progress, memory and CPU time."""

import ctypes
import time
from collections.abc import Callable, Sequence
from typing import Self

import psutil

from benchmarks import timeline
from benchmarks.environment import DIRECTORY, WORKER_URL
from tests.support.managed_process import ManagedProcess
from tests.support.waiting import wait_until

MIB = 2**20


class Worker:
    """Runs `command` for the length of a `with` block, then stops it with TERM."""

    def __init__(self, command: Sequence[str]) -> None:
        command = ["env", f"BENCH_URL={WORKER_URL}", *command]
        self._process = ManagedProcess(command, log=DIRECTORY / "worker.log")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._process.stop()

    def wait_until(self, condition: Callable[[], object], timeout: float = 60) -> None:
        """Raise immediately, with the worker's log, if it exits."""
        process = self._process
        wait_until(
            lambda: condition() or process.check_running(),
            timeout,
            process.read_log_tail,
            interval=0.005,
        )

    def wait_for_exit(self) -> None:
        self._process.watchdog.wait()

    def wait_for_start(self, slot: int) -> float:
        self.wait_until(lambda: timeline.get_start_time(slot))
        return timeline.get_start_time(slot)

    def get_processes(self) -> list[psutil.Process]:
        return psutil.Process(self._process.watchdog.pid).children(recursive=True)

    def get_cpu_seconds(self) -> float:
        return sum(_read_cpu_clock(process.pid) for process in self.get_processes())


def get_heap_mib(*processes: psutil.Process) -> float:
    """Resident memory less mapped files, which would count the timeline as growth."""
    usages = [process.memory_info() for process in processes]
    return sum(usage.rss - usage.shared for usage in usages) / MIB


def _read_cpu_clock(pid: int) -> float:
    # psutil counts in ticks of 10 ms, too coarse for an idle process.
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, f"process {pid} has no CPU clock")
    return time.clock_gettime(clock.value)
