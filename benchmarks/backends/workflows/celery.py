"""Celery's chain and chord on Redis, with late acknowledgement. Only children store results."""

from celery import Celery, chain, chord
from redis import Redis

from benchmarks.backends import build_python_command
from benchmarks.backends.workflows import STEP_COUNT, check_results, run_step
from benchmarks.environment import URL

app = Celery(broker=URL, backend=URL, task_acks_late=True, task_ignore_result=True)
step_task = app.task(name="step")(run_step)
child_task = app.task(name="child", ignore_result=False)(run_step)
callback_task = app.task(name="callback")(check_results)
_redis = Redis.from_url(URL)

WORKER_COMMAND = [
    *build_python_command("celery", f"--app={__name__}", "worker", "--loglevel=warning"),
    *("--pool=solo", "--concurrency=1", "--prefetch-multiplier=64"),
    *(f"--without-{feature}" for feature in ("gossip", "heartbeat", "mingle")),
]


@app.task(name="parent")
def send_children(start: int, stop: int) -> None:
    chord([child_task.s(slot) for slot in range(start, stop)], callback_task.s(start, stop)).delay()


def install() -> None:
    """Redis has no tables."""


def start_sequence(first_slot: int) -> None:
    chain(step_task.s(first_slot), *[step_task.s() for _ in range(1, STEP_COUNT)]).delay()


def start_fan_out(slots: range) -> None:
    send_children.delay(slots.start, slots.stop)


def count_unfinished() -> int:
    return sum(_redis.pipeline().llen(app.conf.task_default_queue).hlen("unacked").execute())
