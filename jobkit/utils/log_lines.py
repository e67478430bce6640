"""The handler of jobkit's default text log, which can write a line without a `LogRecord`.

Creating, filtering and formatting two records takes several times as long as a trivial job.
"""

import logging
import os
import sys
import time
from collections import deque
from contextlib import suppress
from functools import lru_cache

_FORMAT = "%(asctime)s [%(process)d] %(levelname)s %(message)s"
# Within a burst, lines are written together. The worker's watchdog writes a burst's last lines.
_FLUSH_INTERVAL = 0.01
_BURST_GAP = 0.002


class LineHandler(logging.StreamHandler):  # type: ignore[type-arg]
    def __init__(self) -> None:
        super().__init__()
        self.formatter = self.text_formatter = logging.Formatter(_FORMAT)
        self._lines: deque[str] = deque()
        self._flush_at = self._last_line_at = self._prefix_at = 0.0
        self._prefix, self._pid = "", os.getpid()
        #: Set while a worker calls `flush` regularly. Only then are lines buffered.
        self.is_flushed_regularly = False
        os.register_at_fork(after_in_child=self._reset_after_fork)

    def write_info(self, message: str) -> None:
        if not 0 <= (now := time.time()) - self._prefix_at < 0.001:
            second, millisecond = divmod(milliseconds := int(now * 1000), 1000)
            self._prefix_at = milliseconds / 1000
            self._prefix = f"{_format_second(second)},{millisecond:03d} [{self._pid}] INFO "
        self._lines.append(f"{self._prefix}{message}\n")
        gap, self._last_line_at = now - self._last_line_at, now
        if gap > _BURST_GAP or now > self._flush_at or not self.is_flushed_regularly:
            self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self._write_lines()
        super().emit(record)

    def flush(self) -> None:
        assert self.lock
        with self.lock:
            self._write_lines()
            with suppress(OSError, ValueError):
                super().flush()

    def _write_lines(self) -> None:
        if lines := self._lines:
            self._flush_at = time.time() + _FLUSH_INTERVAL
            text = "".join([lines.popleft() for _ in range(len(lines))])
            with suppress(OSError, ValueError):  # A closed stream must not fail a job.
                self.stream.write(text)

    def _reset_after_fork(self) -> None:
        self._lines.clear()
        self.is_flushed_regularly = False
        self._prefix_at, self._pid = 0.0, os.getpid()


@lru_cache(maxsize=1)
def _format_second(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


def find_sole_handler(logger: logging.Logger) -> LineHandler | None:
    """Return the handler, if its own format is all that an INFO record of `logger` would reach."""
    if len(logger.handlers) != 1 or not isinstance(handler := logger.handlers[0], LineHandler):
        return None
    is_sole = (
        handler.formatter is handler.text_formatter
        and not (logger.filters or handler.filters or handler.level or logging.root.handlers)
        and logger.isEnabledFor(logging.INFO)
        and logging.getLogRecordFactory() is logging.LogRecord
        and "sentry_sdk" not in sys.modules  # It turns records into breadcrumbs.
    )
    return handler if is_sole else None


def flush_lines(logger: logging.Logger, *, keeps_buffering: bool) -> None:
    """With `keeps_buffering`, the caller promises to call this again soon."""
    for handler in logger.handlers:
        if isinstance(handler, LineHandler):
            handler.is_flushed_regularly = keeps_buffering
            handler.flush()
