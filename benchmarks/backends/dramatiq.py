"""Dramatiq on Redis. One thread with a deep prefetch drains fastest."""

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks import timeline
from benchmarks.backends import build_python_command
from benchmarks.environment import URL

broker = RedisBroker(url=URL)
dramatiq.set_broker(broker)
actor = dramatiq.actor(timeline.record_start)

WORKER_COMMAND = build_python_command("dramatiq", __name__, "--processes=1", "--skip-logging")
TUNED_WORKER_COMMAND = ["env", "dramatiq_queue_prefetch=1000", *WORKER_COMMAND, "--threads=1"]


def install() -> None:
    """Redis has no tables."""


def enqueue_each(slots: range) -> None:
    for slot in slots:
        actor.send(slot)


def enqueue_bulk(slots: range) -> None:
    dramatiq.group(actor.message(slot) for slot in slots).run()


def count_unfinished() -> int:
    # A message stays in this hash until it is acknowledged.
    return int(broker.client.hlen(f"{broker.namespace}:{actor.queue_name}.msgs"))
