"""Base class of the temporary servers: port, directory, process and binary lookup."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from tests.support.managed_process import ManagedProcess
from tests.support.waiting import wait_until

HOST = "127.0.0.1"

type Command = Sequence[str | Path]


class MissingBinary(Exception):
    """A server's programs are not installed on this machine."""


class Service(ABC):
    """A server on loopback that exists for the duration of a `with` block."""

    crash_signal = signal.SIGKILL
    drops_root_privileges = True
    start_timeout = 60
    directory: Path

    def __init__(self) -> None:
        self.port = find_free_port()
        self._process: ManagedProcess | None = None

    @abstractmethod
    def build_command(self) -> Command:
        """The command that runs the server in the foreground."""

    def initialize_directory(self) -> None:  # noqa: B027
        """Populate the empty directory before the first start."""

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix=f"jobkit-{type(self).__name__.lower()}-"))
        try:
            if user_options := self._get_user_options():
                os.chown(self.directory, user_options["user"], user_options["group"])
            self.initialize_directory()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def start(self) -> None:
        """Start, unless running, and wait until the server accepts connections."""
        if self._process:
            return
        self._process = process = ManagedProcess(
            self.build_command(),
            log=self.directory / f"{type(self).__name__.lower()}.log",
            stop_signal=self.crash_signal,
            temporary_directory=self.directory,
            popen_options={"cwd": self.directory, **self._get_user_options()},
        )
        wait_until(
            lambda: process.check_running() or self.is_ready(),
            self.start_timeout,
            process.read_log_tail,
        )

    def stop(self) -> None:
        """Stop as in a crash. The data and the port are kept for `start`."""
        if self._process:
            self._process.stop()
            self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def run_setup_command(self, command: Command) -> None:
        """Run a set-up program as the server's user."""
        result = subprocess.run(
            command, cwd=self.directory, capture_output=True, text=True, **self._get_user_options()
        )
        if result.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{result.stdout}{result.stderr}")

    def _get_user_options(self) -> dict[str, Any]:
        """Return the `Popen` options that drop root privileges."""
        if os.geteuid() != 0 or not self.drops_root_privileges:
            return {}
        nobody = pwd.getpwnam("nobody")
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def find_free_port() -> int:
    """Return a port below the ephemeral range, so no client binds it while its server is down."""
    while True:
        port = 15_000 + secrets.randbelow(17_000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port


def find_binary(name: str, *, package: str, prefer: Iterable[Path] = ()) -> Path:
    """Search `prefer`, then PATH, then the sbin directories that a user's PATH lacks."""
    directories = [*map(str, prefer), *os.get_exec_path(), "/usr/local/sbin", "/usr/sbin"]
    if path := shutil.which(name, path=os.pathsep.join(directories)):
        return Path(path)
    raise MissingBinary(f"{name} was not found: install {package}, or put it on PATH")
