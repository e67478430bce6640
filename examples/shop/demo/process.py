"""A subprocess in the shop's directory, with captured output."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

SHOP_DIRECTORY = Path(__file__).parents[1]


class Process:
    """Runs `python -m` with `arguments` in a new process group."""

    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        on_line: Callable[[str], None],
    ) -> None:
        self.name = " ".join(arguments)
        self.lines: list[str] = []
        self.popen = subprocess.Popen(
            [sys.executable, "-u", "-m", *arguments],
            cwd=SHOP_DIRECTORY,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            process_group=0,
        )
        self._reader = threading.Thread(target=self._read_output, args=[on_line], daemon=True)
        self._reader.start()

    def has_printed(self, text: str) -> bool:
        return any(text in line for line in self.lines)

    def stop(self) -> None:
        self.popen.terminate()
        try:
            self.popen.wait(30)
        except subprocess.TimeoutExpired, KeyboardInterrupt:
            with suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()
        self._reader.join(5)

    def _read_output(self, on_line: Callable[[str], None]) -> None:
        assert self.popen.stdout
        with self.popen.stdout as output:
            for line in output:
                self.lines.append(line.rstrip())
                with suppress(OSError):  # Keep draining the pipe if stdout is closed.
                    on_line(line.rstrip())
