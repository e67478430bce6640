"""The default text log, whose INFO lines skip `LogRecord`."""

import io
import logging
import re
import sys

import pytest

from jobkit.utils.log_lines import LineHandler, find_sole_handler, flush_lines


@pytest.fixture
def logger():
    logger = logging.Logger("jobkit", logging.INFO)
    logger.addHandler(handler := LineHandler())
    handler.setStream(io.StringIO())
    return logger


def test_buffered_lines_keep_the_format_and_the_order_of_records(logger):
    [handler] = logger.handlers
    flush_lines(logger, keeps_buffering=True)
    for number in range(50):
        handler.write_info(f"line {number}")
    logger.info("line 50")
    handler.write_info("line 51")
    flush_lines(logger, keeps_buffering=False)
    pattern = r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} \[\d+\] INFO line (\d+)$"
    assert re.findall(pattern, handler.stream.getvalue()) == [*map(str, range(52))]


@pytest.mark.parametrize(
    "configure",
    [
        lambda logger: logger.addHandler(logging.NullHandler()),
        lambda logger: logger.addFilter(logging.Filter()),
        lambda logger: logger.handlers[0].setFormatter(logging.Formatter()),
        lambda logger: logger.handlers[0].setLevel(logging.WARNING),
    ],
    ids=["handler", "filter", "formatter", "level"],
)
def test_any_logging_configuration_gets_records(logger, monkeypatch, configure):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.delitem(sys.modules, "sentry_sdk", raising=False)
    assert find_sole_handler(logger)
    configure(logger)
    assert not find_sole_handler(logger)
