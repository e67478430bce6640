"""Run a command that cannot outlive this process, even if this process is killed.

A killed process cleans up nothing, so this file also runs as a watchdog process between the two.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

STOP_GRACE_PERIOD = 30


class ManagedProcess:
    """A command that writes to `log`. `temporary_directory` is deleted if the owner exits first."""

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        log: Path,
        stop_signal: signal.Signals = signal.SIGTERM,
        temporary_directory: Path | None = None,
        popen_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.log = log
        options = {
            "command": command,
            "owner_pid": os.getpid(),
            "stop_signal": stop_signal,
            "temporary_directory": temporary_directory,
            "popen_options": popen_options or {},
        }
        with log.open("ab") as output:
            self.watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, json.dumps(options, default=str)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Signals to the owner's group must not reach it.
            )

    def check_running(self) -> None:
        """Raise, with the end of the log, if the command has exited."""
        if self.watchdog.poll() is not None:
            raise RuntimeError(f"A process exited unexpectedly. {self.read_log_tail()}")

    def read_log_tail(self) -> str:
        return f"{self.log.name} ends:\n{self.log.read_text(errors='replace')[-3000:]}"

    def stop(self) -> None:
        """Send the stop signal and wait until the command has exited."""
        self.watchdog.terminate()
        self.watchdog.wait()


def supervise_command(
    command: list[str],
    owner_pid: int,
    stop_signal: int,
    temporary_directory: str | None,
    popen_options: dict[str, Any],
) -> None:
    stop_requests: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: stop_requests.append(number))
    child = subprocess.Popen(command, process_group=0, **popen_options)
    # The parent's pid is polled because a pipe would be held open by the owner's forks.
    while not stop_requests and os.getppid() == owner_pid and child.poll() is None:
        time.sleep(0.05)
    child.send_signal(stop_signal)
    with suppress(subprocess.TimeoutExpired):
        child.wait(STOP_GRACE_PERIOD)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    if temporary_directory and os.getppid() != owner_pid:
        shutil.rmtree(temporary_directory, ignore_errors=True)


if __name__ == "__main__":
    supervise_command(**json.loads(sys.argv[1]))
