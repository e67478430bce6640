"""Forks a worker's job processes.

A fork copies the locks and connections of other threads in whatever state they are. So the worker
forks this server before it starts any thread, and the server forks on request.
"""

import os
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from jobkit.runtime.process_group import ProcessGroup

_INTEGER = struct.Struct("q")

type ProcessMain = Callable[[int, Connection], int]


class ForkServer:
    """Its methods raise `OSError` if the server has died."""

    def __init__(self, main: ProcessMain) -> None:
        """Each process calls `main` with its slot index and its connection to the worker."""
        self._socket, server_socket = socket.socketpair()
        self._lock = threading.Lock()

        def serve() -> int:
            self._socket.close()
            return _serve_requests(server_socket, main)

        with server_socket:
            self._group = ProcessGroup(serve, lambda: None)

    def start_process(self, slot_index: int) -> tuple[int, Connection]:
        """Return the pid of a new process, and a connection to it."""
        worker_end, process_end = socket.socketpair()
        with worker_end, process_end:
            if (pid := self._request(slot_index, [process_end.fileno()])) < 0:
                raise OSError(-pid, os.strerror(-pid))
            return pid, Connection(worker_end.detach())

    def kill_process(self, pid: int) -> int:
        """Kill a process and its subprocesses, and return its `os.waitpid` status."""
        return self._request(pid, [])

    def close(self) -> None:
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # A process that a job forked may have a copy.
        os.waitpid(self._group.pid, 0)

    def _request(self, argument: int, fds: list[int]) -> int:
        with self._lock:
            socket.send_fds(self._socket, [_INTEGER.pack(argument)], fds)
            if reply := self._socket.recv(_INTEGER.size):
                return int(_INTEGER.unpack(reply)[0])
        raise ConnectionResetError("The fork server has exited.")


def _serve_requests(server_socket: socket.socket, main: ProcessMain) -> int:
    """A request with a file descriptor starts a process, and one without kills a process."""
    groups: dict[int, ProcessGroup] = {}

    def run_process(slot_index: int, fd: int) -> int:
        server_socket.close()
        os.set_inheritable(fd, False)
        return main(slot_index, Connection(fd))

    while True:
        request, fds, _, _ = socket.recv_fds(server_socket, _INTEGER.size, 1)
        if not request:
            for group in groups.values():
                _kill_and_reap(group)
            return 0
        (argument,) = _INTEGER.unpack(request)
        if fds:
            try:
                group = ProcessGroup(partial(run_process, argument, fds[0]), lambda: None)
                groups[group.pid], reply = group, group.pid
            except OSError as error:
                reply = -(error.errno or 1)
            os.close(fds[0])
        else:
            reply = _kill_and_reap(groups.pop(argument))
        server_socket.sendall(_INTEGER.pack(reply))


def _kill_and_reap(group: ProcessGroup) -> int:
    group.kill()
    group.close()
    return os.waitpid(group.pid, 0)[1]
