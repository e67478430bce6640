"""Makes a process of Celery's prefork pool behave like a `solid` worker while it runs a job."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from celery.concurrency import prefork
from celery.worker import state

_EXIT_POLL_INTERVAL = 0.25

_main_process = multiprocessing.current_process()


class TaskPool(prefork.TaskPool):  # type: ignore[misc]
    """A cold shutdown ends each job with SIGKILL, because a running job ignores SIGTERM."""

    def register_with_event_loop(self, loop: Any) -> None:
        """Celery misses the exit of a process with several threads, until its 5-second check."""
        super().register_with_event_loop(loop)
        loop.call_repeatedly(_EXIT_POLL_INTERVAL, self.maintain_pool)

    def terminate_job(self, pid: int, signal_number: int | None = None) -> None:
        super().terminate_job(pid, signal.SIGKILL)

    def on_terminate(self) -> None:
        for request in list(state.active_requests):
            with suppress(ProcessLookupError):
                os.kill(request.worker_pid, signal.SIGKILL)
        super().on_terminate()


@contextmanager
def enter_job_process(*, ignore_stop_signals: bool) -> Iterator[None]:
    """Undo what billiard has changed in a pool process. In any other process, do nothing.

    billiard's SIGTERM handler raises `SystemExit` in the job, which would fail it. A service
    manager sends SIGTERM to every process of a worker.
    """
    pool_process = multiprocessing.current_process()
    if pool_process is _main_process:
        yield
        return
    # A handler, unlike SIG_IGN, is not inherited by a subprocess.
    handlers: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL}
    if ignore_stop_signals:
        handlers = dict.fromkeys((signal.SIGINT, signal.SIGTERM), lambda *_: None)
    previous_handlers = {number: signal.signal(number, new) for number, new in handlers.items()}
    # multiprocessing refuses to start a child from billiard's daemonic process object.
    vars(multiprocessing.process)["_current_process"] = _main_process
    try:
        yield
    finally:
        vars(multiprocessing.process)["_current_process"] = pool_process
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
