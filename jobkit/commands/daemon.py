"""A detached `jobkit work`, for `start`, `stop` and `restart`."""

import fcntl
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec
import psutil

from jobkit.core.app_state import AppState
from jobkit.errors import JobKitError


class _PidRecord(msgspec.Struct):
    pid: int
    started_at: float  # Distinguishes a later process that reuses the pid.
    command: list[str]


def write_pid_file(path: Path) -> None:
    process = psutil.Process()
    command = [argument for argument in sys.orig_argv if not argument.startswith("--pid-file=")]
    temporary_path = path.with_suffix(".new")
    temporary_path.write_bytes(
        msgspec.json.encode(_PidRecord(process.pid, _get_uptime_at_start(process), command))
    )
    temporary_path.replace(path)


def _get_uptime_at_start(process: psutil.Process) -> float:
    """Unlike the wall-clock start time, this is unaffected by clock changes."""
    return process.create_time() - psutil.boot_time()


class Daemon:
    def __init__(self, app_state: AppState) -> None:
        self._pid_file = Path(app_state.app.instance_path, "jobkit.pid")
        self._log_file = self._pid_file.with_suffix(".log")
        self._stop_timeout = app_state.settings.shutdown_timeout + 10

    def start(self, command: list[str]) -> str:
        with self._open_locked_log() as log:
            if running := self._find_process():
                raise JobKitError(
                    f"jobkit is already running (pid {running.pid}). Use `jobkit restart`."
                )
            log_offset = log.tell()
            child = subprocess.Popen(
                [*command, f"--pid-file={self._pid_file}"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            while self._find_process() is None:
                if child.poll() is not None:
                    output = (
                        self._log_file.read_bytes()[log_offset:].decode(errors="replace").strip()
                    )
                    reason = output.rpartition("\n")[2].removeprefix("Error: ")
                    raise JobKitError(f"jobkit did not start: {reason} (see {self._log_file})")
                time.sleep(0.02)
        return f"Started (pid {child.pid}). It logs to {self._log_file}."

    def stop(self) -> str:
        process = self._find_process()
        if process is None:
            return "jobkit is not running."
        process.terminate()
        deadline = time.monotonic() + self._stop_timeout
        while self._find_process():
            if time.monotonic() > deadline:
                process.kill()
            time.sleep(0.02)
        return f"Stopped (pid {process.pid})."

    def get_last_command(self) -> list[str] | None:
        record = self._read_pid_file()
        return record.command if record else None

    @contextmanager
    def _open_locked_log(self) -> Iterator[BinaryIO]:
        """The lock serializes concurrent `start` commands."""
        self._log_file.parent.mkdir(parents=True, exist_ok=True)
        with self._log_file.open("ab") as log, self._log_file.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield log

    def _read_pid_file(self) -> _PidRecord | None:
        try:
            return msgspec.json.decode(self._pid_file.read_bytes(), type=_PidRecord)
        except FileNotFoundError, msgspec.DecodeError:
            return None

    def _find_process(self) -> psutil.Process | None:
        if (record := self._read_pid_file()) is None:
            return None
        try:
            process = psutil.Process(record.pid)
            is_same = abs(_get_uptime_at_start(process) - record.started_at) < 2
            return process if is_same and process.status() != psutil.STATUS_ZOMBIE else None
        except psutil.NoSuchProcess:
            return None
