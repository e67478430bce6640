"""jobkit on Celery."""

from redis import Redis

from benchmarks.app.broker import (
    TUNED_WORKER_COMMAND,
    WORKER_COMMAND,
    enqueue_bulk,
    enqueue_each,
    install,
)
from benchmarks.environment import URL
from jobkit.adapters.celery.settings import get_priority_level

__all__ = [
    "TUNED_WORKER_COMMAND",
    "WORKER_COMMAND",
    "count_unfinished",
    "enqueue_bulk",
    "enqueue_each",
    "install",
]

_redis = Redis.from_url(URL)
_LIST_KEY = (
    f"default\x06\x16{get_priority_level(0)}"  # Kombu keeps a list for each queue and level.
)


def count_unfinished() -> int:
    return sum(_redis.pipeline().llen(_LIST_KEY).hlen("jobkit:unacked").execute())
