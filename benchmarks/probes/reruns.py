"""How long a broker adapter takes to run a job again after SIGKILL."""

import os
import signal
from time import monotonic

import psutil

from benchmarks import timeline
from benchmarks.app import broker
from benchmarks.probes import Metrics
from benchmarks.probes.worker import Worker


def measure_rerun(target: str) -> Metrics:
    """`target` is the job's "process" or its whole "worker". A second worker is running."""
    broker.install()
    broker.BlockingJob.perform_later()
    with Worker(broker.WORKER_COMMAND) as first:
        first.wait_for_start(0)
        with Worker(broker.WORKER_COMMAND) as second:
            broker.enqueue_each(range(1, 10))  # More than the first can prefetch.
            second.wait_for_start(9)
            job_process = psutil.Process(int(broker.BLOCKING_PID_FILE.read_text()))
            killed = monotonic()
            os.kill(job_process.ppid() if target == "worker" else job_process.pid, signal.SIGKILL)
            second.wait_until(lambda: timeline.get_start_time(0) > killed, timeout=120)
    return {"rerun": 1000 * (timeline.get_start_time(0) - killed)}
