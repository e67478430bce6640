"""A supervisor inside the app's own process: the async adapter's, or `JOBKIT_RUN_WORKER`'s."""

import os
import threading
from collections.abc import Callable
from typing import Any

from jobkit import signals
from jobkit.core.sentry import report_failures_to_sentry
from jobkit.runtime.supervisor.supervisor import Supervisor
from jobkit.utils.logging import forward_to_app_logger


class BackgroundSupervisor:
    """Starts lazily, once in each process, since a fork inherits no thread."""

    def __init__(
        self,
        app: Any,
        create: Callable[[], Supervisor],
        request_stop: Callable[[Supervisor], None],
    ) -> None:
        self._app, self._create, self._request_stop = app, create, request_stop
        self._start_lock = threading.Lock()
        self._running: tuple[int, Supervisor, threading.Thread] | None = None

    @property
    def is_running(self) -> bool:
        return self._running is not None and self._running[0] == os.getpid()

    def start(self) -> None:
        with self._start_lock:
            if not self.is_running:
                supervisor = self._create()
                forward_to_app_logger(self._app.logger)
                report_failures_to_sentry()
                signals.supervisor_started.emit(self._app)
                supervisor.boot()
                thread = threading.Thread(target=supervisor.run, name="jobkit", daemon=True)
                thread.start()
                self._running = os.getpid(), supervisor, thread

    def stop(self) -> None:
        if self._running and self.is_running:
            _, supervisor, thread = self._running
            self._request_stop(supervisor)
            thread.join()
            self._running = None
