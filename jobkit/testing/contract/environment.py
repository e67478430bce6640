"""The contract's app on one adapter, with a real `jobkit work` if the adapter needs one."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import pytest

from jobkit.adapters.outbox import create_outbox_tables
from jobkit.core.adapter import FEATURES, Feature
from jobkit.core.app_state import AppState
from jobkit.errors import UnsupportedFeature
from jobkit.testing.contract import app, jobs

#: Where jobs run: two at a time in the background, in `run_due_jobs`, or in `enqueue`.
type ExecutionMode = Literal["background", "manual", "inline"]

WAIT_TIMEOUT = 60


class ContractEnvironment:
    def __init__(
        self, directory: Path, config: dict[str, Any], run_due_jobs: Callable[[Any], None]
    ) -> None:
        self._directory, self._run_due_jobs = directory, run_due_jobs
        self._config = {
            "INSTANCE_PATH": str(directory),
            "DATABASE_URI": f"sqlite:///{directory / 'app.sqlite3'}",
            "JOBKIT_CONFIG_DIR": str(directory),
            "JOBKIT_IMPORTS": [jobs.__name__],
            "JOBKIT_ALIVE_THRESHOLD": 4,
        } | config
        self.app = app.create_app(self._config)
        self._app_state: AppState = self.app.extensions["jobkit"]
        self.kit, self.adapter = self.app.extensions["kit"], self._app_state.adapter
        self._event_file, self._log_file = directory / "events", directory / "worker.log"
        self._log_file.touch()
        self.clear_events()

    @contextmanager
    def start(self) -> Iterator[None]:
        engine = self._app_state.session.engine
        assert engine
        app.Base.metadata.create_all(engine)
        if "records" in self.adapter.features:
            with self.app.app_context():  # In an app context, this creates jobkit's tables too.
                app.Base.metadata.create_all(engine)
        elif self.adapter.uses_outbox:
            create_outbox_tables(self._app_state)
        self._worker = self._start_worker() if self.adapter.needs_worker else None
        try:
            yield
        finally:
            if worker := self._worker:
                with suppress(ProcessLookupError):
                    os.killpg(worker.pid, signal.SIGKILL)
                worker.wait()
            self._app_state.close()
            engine.dispose()

    def reset_prefetch(self) -> None:
        """Restart a store's worker, which after short or async jobs prefetches even while busy."""
        if self._worker and "records" in self.adapter.features:
            self._worker.terminate()
            self._worker.wait(WAIT_TIMEOUT)
            self._worker = self._start_worker()

    def get_events(self, kind: str = "ran") -> list[Any]:
        """Return the values of each event of this `kind`: one value, or a list of several."""
        events = map(json.loads, self._event_file.read_bytes().split(b"\n")[:-1])
        return [event[1] if len(event) == 2 else event[1:] for event in events if event[0] == kind]

    def clear_events(self) -> None:
        self._event_file.write_bytes(b"")

    def wait_for_events(self, kind: str = "ran", count: int = 1) -> list[Any]:
        self.wait_until(lambda: len(self.get_events(kind)) >= count)
        return self.get_events(kind)

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + WAIT_TIMEOUT
        while not condition():
            if time.monotonic() > deadline:
                output = self._event_file.read_text() + self._log_file.read_text()
                pytest.fail(f"The condition was not met within {WAIT_TIMEOUT} s.\n{output}")
            self._run_due_jobs(self.adapter)
            time.sleep(0.005)

    def wait_for_state(self, job_id: str, state: str) -> None:
        self.wait_until(lambda: (record := self.kit.find(job_id)) and record.state == state)

    def wait_for_earlier_jobs(self) -> None:
        """Enqueue a job and wait for it, so that every earlier due job has started."""
        barrier = f"sentinel-{time.monotonic_ns()}"
        self.release_barrier(barrier)
        jobs.BarrierJob.set(immediately=True).perform_later(barrier)
        self.wait_until(lambda: barrier in self.get_events("released"))

    def wait_for_crash_recovery(self) -> None:
        """Wait for a job to crash, and then for as long as the adapter would take to rerun it."""
        self.wait_for_events("crash")
        later_job = jobs.CrashOnceJob.perform_later()
        self.wait_until(lambda: self.get_events("crash").count(later_job.job_id) == 2)
        self.wait_for_earlier_jobs()

    def release_barrier(self, name: str) -> None:
        (self._directory / f"{name}.released").touch()

    def check_feature(self, feature: Feature, use_feature: Callable[[], object]) -> bool:
        """Call `use_feature`, which must raise unless the adapter declares `feature`."""
        if feature in self.adapter.features:
            use_feature()
            return True
        with pytest.raises(UnsupportedFeature) as error_info:
            use_feature()
        self.check_unsupported_message(feature, str(error_info.value))
        return False

    def check_unsupported_message(self, feature: Feature, message: str) -> None:
        if not (FEATURES[feature] in message and self.adapter.name in message):
            pytest.fail(f"The message must name {FEATURES[feature]} and the adapter: {message}")

    def _start_worker(self) -> subprocess.Popen[bytes]:
        arguments = ["--app", app.__name__, "work", "--processes=2", "--threads=1"]
        variables = {
            app.CONFIG_VARIABLE: json.dumps(self._config),
            "PYTHONPATH": os.pathsep.join(sys.path),  # Includes the adapter's module.
        }
        with self._log_file.open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "jobkit", *arguments],
                env=os.environ | variables,
                stdout=log,
                stderr=log,
                process_group=0,
            )
