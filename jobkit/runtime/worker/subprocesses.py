"""Records which job starts each subprocess, so that stopping a job kills only its own.

The kernel knows only the parent process, which all the jobs of a worker share.
"""

import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import TYPE_CHECKING, Any

from jobkit.runtime.process_group import kill_process_tree

if TYPE_CHECKING:
    import psutil

#: The subprocesses of the current job. Whatever runs the job sets a new list in its context.
job_subprocesses: ContextVar[list[psutil.Process]] = ContextVar("jobkit.subprocesses")


def kill_subprocesses(processes: list[psutil.Process]) -> None:
    for process in processes.copy():
        if process.is_running():  # Also checks that the pid was not reused.
            kill_process_tree(process.pid)


@cache
def track_subprocesses() -> None:
    """Wrap the functions that start a process. Outside a job they behave as before."""
    init_popen: Callable[..., None] = subprocess.Popen.__init__
    fork, system = os.fork, os.system

    @wraps(init_popen)
    def init_tracked_popen(self: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
        init_popen(self, *args, **kwargs)
        _record_subprocess(self.pid)

    @wraps(fork)
    def fork_tracked() -> int:
        if pid := fork():
            _record_subprocess(pid)
        return pid

    @wraps(system)
    def run_tracked_shell(command: Any) -> int:
        if job_subprocesses.get(None) is None:
            return system(command)
        pid = os.posix_spawn("/bin/sh", ["sh", "-c", command], os.environ)
        _record_subprocess(pid)
        return os.waitpid(pid, 0)[1]

    subprocess.Popen.__init__ = init_tracked_popen  # type: ignore[method-assign]
    os.fork, os.system = fork_tracked, run_tracked_shell


def _record_subprocess(pid: int) -> None:
    if (processes := job_subprocesses.get(None)) is None:
        return
    import psutil

    if len(processes) % 100 == 99:  # A long job may start any number of them.
        processes[:] = [process for process in processes if process.is_running()]
    with suppress(psutil.Error):
        processes.append(psutil.Process(pid))
