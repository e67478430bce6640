"""Wakes the workers of a SQLite database, which has no notifications."""

import hashlib
import socket
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from select import POLLIN
from typing import TYPE_CHECKING

from jobkit.store.dialects.base import Listener

if TYPE_CHECKING:
    from jobkit.store.connections import Store

_WAKEUP_SOCKET_COUNT = 8  # Further workers, and those in other containers, poll the file.
_POLL_INTERVAL = 0.05


@cache
def _get_socket_names(database: str) -> list[str]:
    """Return names in Linux's abstract socket namespace, which creates no files."""
    key = hashlib.sha256(bytes(Path(database).resolve())).hexdigest()[:32]
    return [f"\0jobkit-{key}-{n}" for n in range(_WAKEUP_SOCKET_COUNT) if sys.platform == "linux"]


def send_wakeup(store: Store) -> None:
    with _create_socket() as sender:
        for name in _get_socket_names(store.url.database or ""):
            with suppress(OSError):
                sender.sendto(b"", name)


class FileWatcher(Listener):
    """`data_version` changes when another connection commits, and costs microseconds to read."""

    is_lossless = True

    def __init__(self, store: Store, wakeup_fd: int) -> None:
        super().__init__(wakeup_fd)
        self._raw_connection = store.open_raw_connection()
        self._version = None
        self._socket = _create_socket()
        for name in _get_socket_names(store.url.database or ""):
            with suppress(OSError):
                self._socket.bind(name)
                self._poll.register(self._socket, POLLIN)
                break

    def wait(self, timeout: float) -> list[str]:
        deadline, is_woken = time.monotonic() + timeout, False
        while True:
            [(version,)] = self._raw_connection.query("PRAGMA data_version")
            if version != self._version:
                self._version = version
                return [""]
            remaining = deadline - time.monotonic()
            if remaining <= 0 or is_woken:
                return []
            for descriptor, _ in self._poll.poll(min(remaining, _POLL_INTERVAL) * 1000):
                if descriptor == self._socket.fileno():
                    self._socket.recv(1)
                else:
                    is_woken = True

    def close(self) -> None:
        self._socket.close()
        self._raw_connection.close()


def _create_socket() -> socket.socket:
    wakeup_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    wakeup_socket.setblocking(False)
    return wakeup_socket
