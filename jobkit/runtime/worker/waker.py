"""Wakes a thread that sleeps in `poll`, from another thread or from a signal handler."""

import socket
from contextlib import suppress
from select import POLLIN, poll


class Waker:
    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self._poll = poll()
        self._poll.register(self._reader, POLLIN)

    def fileno(self) -> int:
        return self._reader.fileno()

    def wake(self) -> None:
        with suppress(OSError):  # Full or closed: a wake-up is pending, or no thread is waiting.
            self._writer.send(b"!")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(65536)

    def wait(self, seconds: float) -> None:
        self._poll.poll(seconds * 1000)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
