"""Graphile Worker, on Node.js. It keeps no history, and is measured only on the drain."""

import subprocess
import sys
from pathlib import Path

import psycopg

from benchmarks.environment import NATIVE_ADDRESS

_SCRIPT = Path(__file__).with_suffix(".cjs")
TUNED_WORKER_COMMAND = [
    "env",
    f"NODE_PATH={sys.prefix}/node_modules",
    "node",
    str(_SCRIPT),
    NATIVE_ADDRESS,
]

_ADD_JOBS = """
    SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
        SELECT json_populate_record(
            NULL::graphile_worker.job_spec,
            json_build_object('identifier', 'record', 'payload', json_build_object('slot', slot))
        )
        FROM generate_series(%s::integer, %s::integer) AS slot
    ))
"""
_connection = psycopg.connect(NATIVE_ADDRESS, autocommit=True)


def install() -> None:
    subprocess.run([*TUNED_WORKER_COMMAND, "--migrate"], check=True)


def enqueue_bulk(slots: range) -> None:
    _connection.execute(_ADD_JOBS, (slots[0], slots[-1]))


def count_unfinished() -> int:
    query = "SELECT count(*) FROM graphile_worker._private_jobs"
    return int(_connection.execute(query).fetchall()[0][0])
