"""A background thread that retries its task with exponential backoff."""

import threading
from collections.abc import Callable
from time import monotonic

from jobkit.errors import StoreError
from jobkit.utils.logging import logger

_MIN_BACKOFF, _MAX_BACKOFF = 0.05, 1.0


class PeriodicThread:
    """Calls `tick` until it returns None. Any other value is the delay before the next call."""

    def __init__(self, name: str, tick: Callable[[], float | None]) -> None:
        self.name = name
        self._tick = tick
        self._thread: threading.Thread | None = None
        self._wakeup = threading.Event()
        self._is_stopping = False
        self._backoff = 0.0
        self._attempting_since: float | None = None

    def start(self) -> None:
        """Start or restart the thread. Does nothing while the previous thread is alive."""
        if self._thread is None or not self._thread.is_alive():
            self._is_stopping = False
            self._thread = threading.Thread(
                target=self._run, name=f"jobkit-{self.name}", daemon=True
            )
            self._thread.start()

    @property
    def ident(self) -> int | None:
        return self._thread.ident if self._thread else None

    def get_stall_duration(self) -> float:
        """Return the seconds for which `tick` has been running or failing."""
        since = self._attempting_since
        return 0 if since is None else monotonic() - since

    def wake(self) -> None:
        self._wakeup.set()

    def stop(self, timeout: float) -> bool:
        """Return whether the thread exited within `timeout` seconds."""
        self._is_stopping = True
        self.wake()
        return self.join(timeout)

    def join(self, timeout: float) -> bool:
        if self._thread:
            self._thread.join(timeout)
        return not (self._thread and self._thread.is_alive())

    def _run(self) -> None:
        while True:
            self._wakeup.clear()
            if self._is_stopping or (delay := self._tick_with_backoff()) is None:
                return
            if delay > 0:
                self._wakeup.wait(delay)

    def _tick_with_backoff(self) -> float | None:
        self._attempting_since = self._attempting_since or monotonic()
        try:
            delay = self._tick()
        except Exception as error:
            if not self._backoff:
                is_bug = not isinstance(error, StoreError)
                logger.error("The %s keeps trying. %s", self.name, error, exc_info=is_bug)
            self._backoff = min(max(2 * self._backoff, _MIN_BACKOFF), _MAX_BACKOFF)
            return self._backoff
        self._attempting_since = None
        if self._backoff:
            self._backoff = 0
            logger.warning("The %s is working again.", self.name)
        return delay
