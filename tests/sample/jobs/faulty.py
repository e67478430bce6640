"""Jobs that crash, hang or exhaust a resource."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time

from jobkit import Job, JobTimeout, limits_concurrency, retry_on
from tests.sample import db, record_event, wait_at_barrier
from tests.sample.jobs.basic import BarrierJob


class PoisonJob(Job):
    def perform(self, key="poison", exit_code=None):
        record_event("start", key)
        if exit_code is not None:
            os._exit(exit_code)
        os.kill(os.getpid(), signal.SIGKILL)


class SleepJob(Job):
    def perform(self, key, seconds):
        record_event("start", key)
        time.sleep(seconds)
        record_event("end", key)


class NoRerunJob(BarrierJob):
    rerun_after_crash = False


def hang(hang_mode, seconds=600):
    match hang_mode:
        case "loop":
            while True:
                pass
        case "sleep":
            time.sleep(seconds)
        case "socket":
            reader, _writer = socket.socketpair()
            reader.recv(1)
        case "gil":
            ctypes.PyDLL(None).sleep(seconds)  # PyDLL keeps the GIL for the whole call.


class HangJob(Job):
    def perform(self, hang_mode, seconds=600):
        record_event("start", hang_mode)
        hang(hang_mode, seconds)
        record_event("end", hang_mode)


class TimedJob(HangJob):
    timeout = 0.3


class TimedAsyncJob(Job):
    timeout = 0.3

    async def perform(self):
        try:
            await asyncio.sleep(600)
        finally:
            record_event("cleaned up")


@retry_on(JobTimeout, wait=0, attempts=2, then=lambda job, error: record_event("retries exhausted"))
@limits_concurrency(to=1)
class RetriedTimedJob(Job):
    timeout = 0.3

    def perform(self, earlier_runs_file):
        with open(earlier_runs_file, "a+") as file:  # noqa: PTH123
            file.seek(0)
            live_pids = [pid for pid in map(int, file.read().split()) if _is_alive(pid)]
            print(os.getpid(), file=file)
        record_event("start", overlaps=live_pids)
        hang("socket")


def _is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


class ProgressReportingJob(Job):
    """Runs for longer than its timeout, which each progress report resets."""

    timeout = 1

    def perform(self):
        for done in range(1, 26):
            time.sleep(0.1)
            self.report_progress(done, 25)


class ConnectionHoldingJob(Job):
    def perform(self, key):
        db.session.connection()
        record_event("start", key)
        wait_at_barrier("barrier")


class BackendPidJob(Job):
    """Records the backend pid of its PostgreSQL connection."""

    def perform(self, key):
        record_event("start", key, backend=db.session.scalar(db.func.pg_backend_pid()))
        wait_at_barrier("barrier")


class MemoryGrowthJob(Job):
    allocations = []  # noqa: RUF012

    def perform(self, megabytes):
        self.allocations.append(b"x" * (megabytes << 20))
        record_event("ran")


class ShortJob(Job):
    """Short, but long enough for a fault to interrupt it."""

    def perform(self, number):
        time.sleep(0.002)
        record_event("ran", number)


class BrieflyBlockedJob(Job):
    """Blocks past its timeout and the grace period, and then returns."""

    timeout = 0.3

    def perform(self):
        time.sleep(2.5)


class SubprocessJob(Job):
    timeout = 0.3

    def perform(self, hang_mode):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        record_event("start", child.pid)
        hang(hang_mode)


class LauncherJob(Job):
    def perform(self):
        if self.executions == 1:
            for event, is_daemon in (("program", False), ("daemon", True)):
                record_event(
                    event, subprocess.Popen(["sleep", "60"], start_new_session=is_daemon).pid
                )
            os.kill(os.getpid(), signal.SIGKILL)


class ForkingJob(Job):
    def perform(self):
        if (pid := os.fork()) == 0:
            time.sleep(600)
        time.sleep(0.2)
        os.kill(pid, signal.SIGTERM)
        record_event("child ended", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


class PoisonStepJob(Job):
    def perform(self):
        @self.step(start=0)
        def stuck(step):
            step.set(1)
            PoisonJob.perform_now()
