"""Celery's worker, as `jobkit work` runs it."""

import logging
import os
import socket
from typing import TYPE_CHECKING

from celery import signals as celery_signals

from jobkit.adapters.broker.adapter import redirect_loggers
from jobkit.adapters.broker.worker_plan import WorkerPlan
from jobkit.adapters.celery.task import TASK_NAME
from jobkit.utils.logging import logger

if TYPE_CHECKING:
    from jobkit.adapters.celery.adapter import CeleryAdapter


def run_worker(adapter: CeleryAdapter, plan: WorkerPlan, pool_class: type | str) -> int:
    task = adapter.celery.tasks[TASK_NAME]
    task.adapter, task.plan = adapter, plan
    queues = adapter.match_queues(plan.patterns) or list(plan.patterns)
    if not adapter.is_redis and any("*" in pattern for pattern in plan.patterns):
        logger.warning(
            "This broker cannot list its queues, so only these are served: %s. "
            "Name any other with --queues.",
            ", ".join(queues),
        )
    redirect_loggers("celery", "kombu", "py.warnings")
    logging.captureWarnings(True)
    celery_signals.setup_logging.connect(lambda **_: None, weak=False)  # Disables it.
    worker = adapter.celery.Worker(
        hostname=f"jobkit-{os.getpid()}@{socket.gethostname()}",
        queues=queues,
        pool_cls=pool_class,
        concurrency=plan.processes,
        quiet=True,
        without_mingle=True,  # Mingle only fetches revoked tasks, and takes a second.
        without_gossip=True,
    )
    worker.start()
    return int(worker.exitcode or 0)
