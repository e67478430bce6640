"""The sample app on one database, and the `jobkit` processes that run against it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.sample import create_app, db, kit
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
JOBKIT = [sys.executable, "-m", "jobkit", "--app", "tests.sample"]


class AppEnvironment:
    """A context manager. Inside it, the app's context is pushed and its tables exist."""

    def __init__(self, directory, url, **config):
        self.directory, self.url = directory, url
        self.config = {
            "INSTANCE_PATH": str(directory),
            "SQLALCHEMY_DATABASE_URI": url,
            "JOBKIT_CONFIG_DIR": str(directory),
            **config,
        }
        self.app = create_app(self.config)
        self.app_state = self.app.extensions["jobkit"]
        self._context = self.app.app_context()
        self.workers = []
        self._log_numbers = count()

    def __enter__(self):
        self._context.push()
        db.create_all()
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
        self.release_barrier("barrier")
        db.session.rollback()
        kit.close()
        db.engine.dispose()
        self._context.pop()

    def configure(self, **config):
        """Change config for this process and for those started from now on."""
        self.config |= config
        self.app.config.update(config)
        kit.close()

    def build_process_env(self, **extra):
        return os.environ | {"SAMPLE_CONFIG": json.dumps(self.config)} | extra

    def run_cli(self, *cli_args, status=0, timeout=120, input=None, **env):
        """Run a command to completion, and return its stdout and stderr."""
        result = subprocess.run(
            [*JOBKIT, *cli_args],
            cwd=ROOT,
            env=self.build_process_env(**env),
            input=input or "",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    def drain(self, *flags):
        return self.run_cli("work", "--drain", *flags)

    def start_worker(self, *flags, ready=True, app="tests.sample", **env):
        log = self.directory / f"worker-{next(self._log_numbers)}.log"
        worker = WorkerProcess(
            [*JOBKIT[:-1], app, "work", *flags], self.build_process_env(**env), log
        )
        self.workers.append(worker)
        if ready:
            worker.wait_for_log("Environment:")
        return worker

    def get_events(self, event=None, key=None):
        file = self.directory / "events"
        lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
        events = [SimpleNamespace(**json.loads(line)) for line in lines]
        return [e for e in events if event in (None, e.event) and key in (None, e.key)]

    def get_event_keys(self, event="ran"):
        return [entry.key for entry in self.get_events(event)]

    def wait_for_event(self, event, key=None, *, times=1, timeout=30):
        """Wait until `event` has been recorded `times` times, and return that occurrence."""
        return wait_until(
            lambda: self.get_events(event, key)[times - 1 :],
            timeout,
            lambda: f"{times} of {event} {key}, in {self.get_events()[-20:]}\n{self.read_logs()}",
        )[0]

    def wait_for_state(self, job, state, timeout=30):
        """Wait until `job` is in `state`, and return its record."""
        return wait_until(
            lambda: (record := kit.find(job.job_id)) and record.state == state and record,
            timeout,
            lambda: f"{state}, not {kit.find(job.job_id)}\n{self.read_logs()}",
        )

    def wait_for_count(self, state, job_count, timeout=60):
        wait_until(
            lambda: kit.counts()[state] == job_count,
            timeout,
            lambda: f"{job_count} {state}, not {kit.counts()}\n{self.read_logs()}",
        )

    def release_barrier(self, name="barrier"):
        (self.directory / f"{name}.released").touch()

    def read_logs(self):
        return "\n".join(worker.log[-3000:] for worker in self.workers)


class WorkerProcess:
    """A worker command, such as `jobkit work`, in its own process group."""

    def __init__(self, command, process_env, log, cwd=ROOT):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command, cwd=cwd, env=process_env, stdout=output, stderr=output, process_group=0
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for_log(self, text):
        def is_logged():
            is_stopped = self.process.poll() is not None
            assert text in self.log or not is_stopped, self.log
            return text in self.log

        wait_until(is_logged, 60, lambda: f"{text!r} in:\n{self.log}")

    def get_children(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children()
        return []

    def send_signal(self, number):
        self.process.send_signal(number)

    def signal_group(self, number):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        self.send_signal(signal.SIGTERM)
        assert self.wait() == 0, self.log

    def kill(self):
        self.signal_group(signal.SIGKILL)
        self.wait()


def has_exited(pid):
    try:
        process = psutil.Process(pid)
        # The status is the main thread's. Sockets stay open until the other threads exit too.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True
