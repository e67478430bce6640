"""Forks a child as the leader of a new process group, which its subprocesses join."""

import ctypes
import fcntl
import gc
import os
import signal
import sys
from collections.abc import Callable, Container
from contextlib import suppress

from jobkit.utils.logging import flush_handlers, flush_logs, logger

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
_PR_SET_PDEATHSIG = 1
_FLUSH_TIMEOUT = 5

# The write end of one pipe for each child of this process. See `_kill_group_on_close`.
_parent_fds: set[int] = set()


class ProcessGroup:
    """The group has its own session, so a terminal's Ctrl-C reaches none of its processes."""

    def __init__(self, main: Callable[[], int], handle_sigterm: Callable[[], None]) -> None:
        """Fork, and call `main` in the child, which exits with the returned status."""
        flush_handlers()
        gc.freeze()  # A collection in the child would copy every page that it traverses.
        child_fd, self._parent_fd = os.pipe()
        _parent_fds.add(self._parent_fd)
        # Otherwise a signal sent right after the fork would run the parent's handler.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.pid = os.fork()
            if self.pid == 0:
                _run_child(main, handle_sigterm, child_fd)
        except OSError:
            self.close()
            raise
        finally:
            os.close(child_fd)
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def kill(self) -> None:
        """Kill the child, which must not be reaped yet, and all its descendants."""
        kill_process_tree(self.pid)
        self.kill_remaining_members()

    def kill_remaining_members(self) -> None:
        """Kill the child's subprocesses, except daemons that left its process group."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> None:
        _parent_fds.discard(self._parent_fd)
        os.close(self._parent_fd)


def _run_child(main: Callable[[], int], handle_sigterm: Callable[[], None], fd: int) -> None:
    status = 1
    try:
        os.setsid()
        _kill_group_on_close(fd)
        # A process manager may signal every process of a service. The parent coordinates the stop.
        for signum in STOP_SIGNALS:
            signal.signal(signum, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: handle_sigterm())
        os.register_at_fork(after_in_child=restore_default_signals)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        status = main()
    except BaseException:
        logger.exception("The worker failed.")
    finally:
        try:
            # A stuck job may hold a log handler's lock.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_FLUSH_TIMEOUT)
            flush_logs()
        finally:
            os._exit(status)  # Skips the app's exit handlers, which belong to the supervisor.


def _kill_group_on_close(fd: int) -> None:
    """Make Linux kill this group when the parent's end of the pipe closes, as at its death."""
    if sys.platform == "linux":
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(fd, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)


def _close_parent_fds() -> None:
    while _parent_fds:
        os.close(_parent_fds.pop())


os.register_at_fork(after_in_child=_close_parent_fds)


def restore_default_signals() -> None:
    """In a process that a job forks, SIGTERM must terminate it and not stop the worker."""
    for signum in STOP_SIGNALS:
        signal.signal(signum, signal.SIG_DFL)


def kill_process_tree(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()


def reap_orphans(worker_pids: Container[int]) -> None:
    """Reap the exited processes that this one adopted, as it does when it is PID 1."""
    import psutil

    with suppress(ChildProcessError):
        if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            for child in psutil.Process().children():
                # A child in this session may be a subprocess whose status the app waits for.
                with suppress(OSError):
                    if child.pid not in worker_pids and os.getsid(child.pid) != os.getsid(0):
                        os.waitpid(child.pid, os.WNOHANG)


def describe_exit(status: int) -> str:
    """Format the status that `os.waitpid` returns."""
    code = os.waitstatus_to_exitcode(status)
    return signal.Signals(-code).name if -code in signal.Signals else f"exit status {code}"


def exit_with_parent() -> None:
    """Only on Linux, where it works even while a job holds the GIL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
