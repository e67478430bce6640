"""jobkit's logger, its default handler and its JSON format."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import msgspec

from jobkit.utils.log_lines import LineHandler

logger = logging.getLogger("jobkit")

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    """One JSON object a line, with every field of `extra`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage().encode(errors="replace").decode(),
        }
        line |= {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line, enc_hook=repr).decode()


class _DefaultHandler(LineHandler):
    """Disables itself if the app sets up logging later."""

    def filter(self, record: logging.LogRecord) -> bool:
        for handler in logger.handlers:
            if isinstance(handler, _AppLoggerHandler):
                if any(map(_is_console_handler, handler.get_targets(record))):
                    return False
            elif handler is not self:
                return False
        return not (logger.propagate and logging.root.handlers)


class _AppLoggerHandler(logging.Handler):
    """Passes records to the handlers of `app.logger`, which is not an ancestor of `logger`."""

    def __init__(self, app_logger: logging.Logger, targets: list[logging.Handler]) -> None:
        super().__init__()
        self._app_logger, self._targets = app_logger, targets

    def get_targets(self, record: logging.LogRecord) -> list[logging.Handler]:
        if not self._app_logger.isEnabledFor(record.levelno):
            return []
        return [handler for handler in self._targets if record.levelno >= handler.level]

    def handle(self, record: logging.LogRecord) -> bool:
        for handler in self.get_targets(record):
            handler.handle(record)
        return True


def install_default_handler(
    level: str | None = None, style: Literal["text", "json"] | None = None
) -> None:
    """Log to stderr unless the app has its own handlers. A `level` or `style` overrides those."""
    if style:
        logger.handlers.clear()
        logger.propagate = False
    if not logger.hasHandlers():
        handler = _DefaultHandler()
        if style == "json":
            handler.setFormatter(JsonFormatter())
        logger.addHandler(handler)
        logger.setLevel(logger.level or logging.INFO)
    if level:
        logger.setLevel(level.upper())


def forward_to_app_logger(app_logger: logging.Logger) -> None:
    """Also send jobkit's records to the handlers that the app has added to `app_logger`."""
    from flask.logging import default_handler

    logger.handlers = [h for h in logger.handlers if not isinstance(h, _AppLoggerHandler)]
    excluded = {default_handler, *_get_handlers(logger)}
    is_json = any(isinstance(handler.formatter, JsonFormatter) for handler in logger.handlers)
    targets = [
        handler
        for handler in _get_handlers(app_logger)
        if handler not in excluded
        and handler not in logging.root.handlers
        and not (is_json and _is_console_handler(handler))
    ]
    if targets:
        logger.addHandler(_AppLoggerHandler(app_logger, targets))


def _get_handlers(source: logging.Logger | None) -> Iterator[logging.Handler]:
    while source:
        yield from source.handlers
        source = source.parent if source.propagate else None


def _is_console_handler(handler: logging.Handler) -> bool:
    return getattr(handler, "stream", None) in (sys.stdout, sys.stderr)


def bypass_log_queues() -> None:
    """Make each `QueueHandler` call its listener's handlers itself. Call it before a fork.

    A forked process has no listener thread, and a killed one would lose its queued records.
    """
    from logging.handlers import QueueHandler, QueueListener

    if queue_handlers := [h for h in _get_all_handlers() if isinstance(h, QueueHandler)]:
        # Unless `dictConfig` created them, a handler has no reference to its listener.
        listeners = [item for item in gc.get_objects() if issubclass(type(item), QueueListener)]
        for handler in queue_handlers:
            for listener in listeners:
                if listener.queue is handler.queue:
                    handler.enqueue = listener.handle  # type: ignore[method-assign]


def flush_logs() -> None:
    """Do what the exit handlers of `logging` and Sentry would, in a process that skips them."""
    if sentry_sdk := sys.modules.get("sentry_sdk"):
        sentry_sdk.flush()
    flush_handlers()


def flush_handlers() -> None:
    """Write buffered output, which a fork would duplicate and `os._exit` would lose."""
    for target in (*_get_all_handlers(), sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            target.flush()


def _get_all_handlers() -> list[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return [handler for source in loggers for handler in getattr(source, "handlers", ())]
