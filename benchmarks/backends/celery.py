"""Celery on Redis. It acknowledges after the job, as jobkit does, and keeps no results."""

from celery import Celery, group
from redis import Redis

from benchmarks import timeline
from benchmarks.backends import build_python_command
from benchmarks.environment import URL

app = Celery(broker=URL, task_acks_late=True, task_ignore_result=True)
task = app.task(timeline.record_start)
_redis = Redis.from_url(URL)

WORKER_COMMAND = build_python_command(
    "celery", f"--app={__name__}", "worker", "--concurrency=1", "--loglevel=warning"
)
TUNED_WORKER_COMMAND = [
    *WORKER_COMMAND,
    "--pool=solo",
    "--prefetch-multiplier=64",
    *(f"--without-{feature}" for feature in ("gossip", "heartbeat", "mingle")),
]


def install() -> None:
    """Redis has no tables."""


def enqueue_each(slots: range) -> None:
    for slot in slots:
        task.delay(slot)


def enqueue_bulk(slots: range) -> None:
    group([task.s(slot) for slot in slots]).apply_async()


def count_unfinished() -> int:
    return sum(_redis.pipeline().llen(app.conf.task_default_queue).hlen("unacked").execute())
