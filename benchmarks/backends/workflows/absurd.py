"""Absurd on PostgreSQL. One thread with large batches is fastest. It has no fan-out."""

from functools import partial

import psycopg
from absurd_sdk import Absurd, TaskContext

from benchmarks.backends import build_python_command
from benchmarks.backends.workflows import STEP_COUNT, run_step
from benchmarks.environment import NATIVE_ADDRESS

WORKER_COMMAND = build_python_command(__name__)

_connection = psycopg.connect(NATIVE_ADDRESS, autocommit=True)
_client = Absurd(_connection, queue_name="workflows")


@_client.register_task("sequence")
def run_sequence(slot: int, context: TaskContext) -> int:
    for _ in range(STEP_COUNT):
        slot = context.step("step", partial(run_step, slot))
    return slot


def install() -> None:
    import absurdctl  # A command-line tool, which the worker does not need.

    _connection.execute(absurdctl.BUNDLED_SCHEMA_SQL)
    _client.create_queue()


def start_sequence(first_slot: int) -> None:
    _client.spawn("sequence", first_slot)


def count_unfinished() -> int:
    query = "SELECT count(*) FROM absurd.t_workflows WHERE state != 'completed'"
    return int(_connection.execute(query).fetchall()[0][0])


if __name__ == "__main__":
    _client.start_worker(concurrency=1, batch_size=50, poll_interval=0.01)
