"""DBOS Transact on SQLite or PostgreSQL, with a short polling interval and no telemetry."""

import signal
from functools import cache

from dbos import DBOS, DBOSClient
from sqlalchemy import create_engine

from benchmarks.backends import build_python_command
from benchmarks.backends.workflows import STEP_COUNT, run_step
from benchmarks.environment import IS_SQLITE, URL

QUEUE = "workflows"
WORKER_COMMAND = build_python_command(__name__)

_engine = create_engine(URL, isolation_level="AUTOCOMMIT")
_step = DBOS.step()(run_step)


@DBOS.workflow(name="sequence")
def run_sequence(slot: int) -> int:
    for _ in range(STEP_COUNT):
        slot = _step(slot)
    return slot


def install() -> None:
    if IS_SQLITE:  # Faster than the rollback journal, which DBOS would leave in place.
        with _engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    DBOS.migrate(URL)


def start_sequence(first_slot: int) -> None:
    _get_client().enqueue({"queue_name": QUEUE, "workflow_name": "sequence"}, first_slot)


def count_unfinished() -> int:
    schema = "" if IS_SQLITE else "dbos."
    query = f"SELECT count(*) FROM {schema}workflow_status WHERE status != 'SUCCESS'"
    with _engine.connect() as connection:
        return int(connection.exec_driver_sql(query).scalar_one())


@cache
def _get_client() -> DBOSClient:
    return DBOSClient(system_database_url=URL)


if __name__ == "__main__":
    tuning = {"max_executor_threads": 4 if IS_SQLITE else 16, "enable_otlp": False}
    DBOS(config={"name": "benchmark", "system_database_url": URL, "log_level": "WARNING", **tuning})
    DBOS.launch()
    DBOS.register_queue(QUEUE, worker_concurrency=1000, polling_interval_sec=0.1)
    signal.pause()
