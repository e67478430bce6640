"""Starts two supervisors and injects faults into them and their database."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

ALIVE_THRESHOLD = 3  # Short, so that a freeze can exceed it and the process is declared dead.


class FaultInjector:
    def __init__(self, environment, server, seed):
        self._environment, self._server, self._random = environment, server, random.Random(seed)
        self._supervisors = [self._start_supervisor(index) for index in range(2)]
        self._frozen = []  # Pairs of resume time and supervisor.
        self.fault_counts = Counter()
        #: For each process, the time by which it had certainly stopped running jobs.
        self.killed_at = {}

    def _start_supervisor(self, index):
        # A separate temporary directory simulates a separate host.
        host_directory = self._environment.directory / f"host-{index}"
        host_directory.mkdir(exist_ok=True)
        flags = ("--processes", "2", "--log-level", "warning")
        return self._environment.start_worker(*flags, ready=False, TMPDIR=str(host_directory))

    def restore_processes(self):
        """Restart exited supervisors, and resume frozen ones whose time has elapsed."""
        for index, supervisor in enumerate(self._supervisors):
            if supervisor.process.poll() is not None:
                self._supervisors[index] = self._start_supervisor(index)
        for frozen in [frozen for frozen in self._frozen if frozen[0] < time.monotonic()]:
            self._frozen.remove(frozen)
            _signal_host(frozen[1], signal.SIGCONT)

    def inject_fault(self, fault, pid=None):
        """Inject `fault` into worker `pid`, or a random one. Return False if none is running."""
        targets = [(s, child.pid) for s in self._supervisors for child in s.get_children()]
        targets = [target for target in targets if pid in (None, target[1])]
        if not targets:
            return False
        supervisor, worker = self._random.choice(targets)
        match fault:
            case "kill worker":
                with suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)
                self.killed_at.setdefault(worker, time.time())
            case "kill supervisor":
                workers = supervisor.get_children()
                supervisor.send_signal(signal.SIGKILL)  # Its workers must detect the exit.
                for child in workers:
                    self.killed_at.setdefault(child.pid, time.time())
                supervisor.wait()
            case "term supervisor":
                supervisor.stop()
            case "freeze":
                _signal_host(supervisor, signal.SIGSTOP)
                seconds = self._random.uniform(0.1, 2 * ALIVE_THRESHOLD)
                self._frozen.append((time.monotonic() + seconds, supervisor))
            case "restart database":
                self._server.restart()
        self.fault_counts[fault] += 1
        return True

    def wait_for_boot(self):
        for supervisor in self._supervisors:
            supervisor.wait_for_log("Environment:")

    def count_exited_supervisors(self):
        return sum(supervisor.process.poll() is not None for supervisor in self._supervisors)

    def has_no_active_fault(self):
        return not self._frozen


def _signal_host(supervisor, signum):
    """Signal the supervisor and its workers, each of which leads a process group."""
    supervisor.signal_group(signum)
    for worker in supervisor.get_children():
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signum)
