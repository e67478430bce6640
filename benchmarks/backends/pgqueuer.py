"""PgQueuer at its fastest: asyncpg and uvloop at both ends, and large batches."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import asyncpg
import pgqueuer
import uvloop

from benchmarks import timeline
from benchmarks.backends import build_python_command
from benchmarks.environment import NATIVE_ADDRESS

ENTRYPOINT = "job"
TUNING = {"batch_size": 1000, "max_concurrent_tasks": 0}  # 0 removes the limit.

WORKER_COMMAND = build_python_command(__name__, "default")
TUNED_WORKER_COMMAND = build_python_command(__name__, "tuned")

_loop = asyncio.Runner(loop_factory=uvloop.new_event_loop)


def install() -> None:
    _loop.run(_get_queries().install())


def enqueue_each(slots: range) -> None:
    async def enqueue(queries: pgqueuer.Queries) -> None:
        for slot in slots:
            await queries.enqueue(ENTRYPOINT, b"%d" % slot)

    _loop.run(enqueue(_get_queries()))


def enqueue_bulk(slots: range) -> None:
    enqueue_payloads([b"%d" % slot for slot in slots])


def enqueue_async_sleeps(slots: range, seconds: int) -> None:
    enqueue_payloads([b"%d %d" % (slot, seconds) for slot in slots])


def enqueue_payloads(payloads: list[bytes]) -> None:
    _loop.run(_get_queries().enqueue([ENTRYPOINT] * len(payloads), payloads, [0] * len(payloads)))


def count_unfinished() -> int:
    return sum(group.count for group in _loop.run(_get_queries().queue_size()))


def build_async_worker_command(concurrency: int) -> list[str]:
    return build_python_command(__name__, "async")


def run_worker(handler: Callable[[pgqueuer.Job], Awaitable[None]], **tuning: Any) -> None:
    @asynccontextmanager
    async def create_worker() -> AsyncIterator[pgqueuer.PgQueuer]:
        worker = pgqueuer.PgQueuer(await _connect())
        worker.entrypoint(ENTRYPOINT)(handler)
        yield worker

    _loop.run(pgqueuer.run(create_worker, **tuning))


@cache
def _get_queries() -> pgqueuer.Queries:
    return pgqueuer.Queries(_loop.run(_connect()))


async def _connect() -> pgqueuer.AsyncpgDriver:
    return pgqueuer.AsyncpgDriver(await asyncpg.connect(NATIVE_ADDRESS))


async def _record_start(job: pgqueuer.Job) -> None:
    timeline.record_start(int(job.payload))


async def _record_start_and_sleep(job: pgqueuer.Job) -> None:
    slot, seconds = map(int, job.payload.split())
    timeline.record_start(slot)
    await asyncio.sleep(seconds)


if __name__ == "__main__":
    match sys.argv[1]:
        case "default":
            run_worker(_record_start)
        case "tuned":
            run_worker(_record_start, **TUNING)
        case "async":
            run_worker(_record_start_and_sleep, **TUNING)
