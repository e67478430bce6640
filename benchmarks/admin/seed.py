"""Fills the tables as 23 hours of work would have left them."""

import time
from itertools import batched
from typing import Any

from sqlalchemy import Connection, insert

from benchmarks.admin import NoOpJob
from jobkit.payload import ErrorReport, to_json
from jobkit.store.schema import history, jobs
from jobkit.store.signatures import compute_error_fingerprint, compute_record_signature
from jobkit.utils.class_names import get_dotted_name

FINISHED, READY, FAILED = 1_000_000, 100_000, 100_000
ENDED = FINISHED + FAILED
QUEUES, ERRORS, CLASSES = 10, 7, 19
_SPAN = 23 * 3600
_TRACEBACK = '  File "/srv/shop/payments/gateway.py", line 120, in charge\n    post(order)\n' * 16
_RECORD = '{"$type":"record","class":"shop.models.%s","value":[%d]}'


def seed_tables(connection: Connection) -> None:
    """The failures are spread among the finished jobs, each with a 1.2 KB traceback."""
    now = time.time()
    ended_rows = (_build_ended_row(number, now) for number in range(1, ENDED + 1))
    ready_rows = (_build_row(ENDED + number, now) for number in range(1, READY + 1))
    for table, rows in ((history, ended_rows), (jobs, ready_rows)):
        for chunk in batched(rows, 10_000, strict=False):
            connection.execute(insert(table), chunk)


def _build_row(number: int, enqueued_at: float) -> dict[str, Any]:
    return {
        "job_id": f"{number + 10**7}-0000-7000-8000-000000000000",
        "job_class": get_dotted_name(NoOpJob),
        "queue": f"queue{number % QUEUES}",
        "priority": 0,
        "state": "ready",
        "enqueued_at": enqueued_at,
        "arguments": f'{{"args":[{number}],"names":["order_id"]}}',
        "record_signature": None,
    }


def _build_ended_row(number: int, now: float) -> dict[str, Any]:
    """Of the finished jobs, half have one record, and a quarter have two."""
    finished_at = now - _SPAN + number * (_SPAN / ENDED)
    row = _build_row(number, finished_at - 2) | {
        "id": -number,  # Negative, so distinct from the ids of the jobs table.
        "state": "finished",
        "executions": 1,
        "started_at": finished_at - number % 100 / 100,
        "finished_at": finished_at,
        **dict.fromkeys(("error_class", "error_fingerprint", "errors")),
    }
    if number % (ENDED // FAILED) == 0:
        message = f"No answer in 10 s for payment P{number}"
        error = ErrorReport(f"shop.GatewayError{number % ERRORS}", message, _TRACEBACK, 1, now)
        return row | {
            "state": "failed",
            "error_class": error.error_class,
            "error_fingerprint": compute_error_fingerprint(message),
            "errors": to_json([error]),
        }
    row["job_class"] = f"shop.jobs.Step{number % CLASSES}Job"
    if number % 4:
        order, user = _RECORD % ("Order", number // 8), _RECORD % ("User", number % 9973)
        values = f"{order},{user if number % 4 == 1 else '"EUR"'}"
        row["arguments"] = f'{{"args":[{values}],"names":["order","option"]}}'
        row["record_signature"] = compute_record_signature(row["arguments"])
    return row
