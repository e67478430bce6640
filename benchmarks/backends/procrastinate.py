"""Procrastinate, with a coroutine for a job so that its worker needs no threads."""

from procrastinate import App, PsycopgConnector

from benchmarks import timeline
from benchmarks.backends import build_python_command
from benchmarks.environment import NATIVE_ADDRESS

app = App(connector=PsycopgConnector(conninfo=NATIVE_ADDRESS))

WORKER_COMMAND = build_python_command(
    "procrastinate", f"--app={__name__}.app", "--log-level=warning", "worker"
)
TUNED_WORKER_COMMAND = [*WORKER_COMMAND, "--concurrency=4"]


@app.task
async def record_start(slot: int) -> None:
    timeline.record_start(slot)


def install() -> None:
    app.open()
    app.schema_manager.apply_schema()


def enqueue_each(slots: range) -> None:
    for slot in slots:
        record_start.defer(slot=slot)


def enqueue_bulk(slots: range) -> None:
    record_start.batch_defer(*[{"slot": slot} for slot in slots])


def count_unfinished() -> int:
    return sum(queue["todo"] + queue["doing"] for queue in app.job_manager.list_queues())
