"""Operations on a database driver's socket that the drivers do not offer."""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_LAST_ACK_RECEIVED = struct.Struct("56xI")  # `tcpi_last_ack_recv` in Linux's `tcp_info`, in ms.


class DriverSocket:
    """Refers to a socket that the driver owns, and can close at any time."""

    def __init__(self, fileno: int) -> None:
        self._fileno, self._inode = fileno, os.fstat(fileno).st_ino

    def enable_keepalive(self) -> None:
        """Detect an unreachable server in seconds. The kernel's default takes hours."""
        with self._borrow() as duplicate:
            if _is_linux_tcp(duplicate):
                duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10)
                duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
                duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 25_000)

    def has_recent_traffic(self, interval: float) -> bool:
        with suppress(OSError), self._borrow() as duplicate:
            if _is_linux_tcp(duplicate):
                size = _LAST_ACK_RECEIVED.size
                info = duplicate.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, size)
                return bool(_LAST_ACK_RECEIVED.unpack(info)[0] < 1000 * interval)
        return False

    def shut_down(self) -> None:
        """Make the driver's pending and future calls fail."""
        with suppress(OSError), self._borrow() as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _borrow(self) -> Iterator[socket.SocketType]:
        if os.fstat(self._fileno).st_ino != self._inode:
            raise OSError(f"File descriptor {self._fileno} has been closed and reused.")
        # Under `setdefaulttimeout`, a new socket object makes both descriptors non-blocking.
        is_blocking = os.get_blocking(self._fileno)
        duplicate = socket.SocketType(fileno=os.dup(self._fileno))
        try:
            os.set_blocking(duplicate.fileno(), is_blocking)
            yield duplicate
        finally:
            duplicate.close()


def _is_linux_tcp(connection: socket.SocketType) -> bool:
    return sys.platform == "linux" and connection.family != socket.AF_UNIX
