"""The process behind `DelayProxy`. It uses threads because epoll rounds waits up to 1 ms."""

import socket
import sys
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

type Chunks = SimpleQueue[tuple[float, bytes]]


def serve_forever(host: str, port: int, target_port: int, delay: float) -> None:
    with socket.create_server((host, port)) as listener:
        while True:
            client, _ = listener.accept()
            Thread(target=relay_connection, args=(client, (host, target_port), delay)).start()


def relay_connection(client: socket.socket, target: tuple[str, int], delay: float) -> None:
    """Only replies are delayed, so a round trip includes the error of one sleep, not two."""
    with client, suppress(OSError), socket.create_connection(target) as server:
        for connection in (client, server):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies: Chunks = SimpleQueue()
        threads = [
            Thread(target=forward_requests, args=(client, server)),
            Thread(target=collect_replies, args=(server, replies, delay)),
            Thread(target=deliver_replies, args=(replies, client)),
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


def forward_requests(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(1 << 18):
            sink.sendall(chunk)
    shut_down_writes(sink)


def collect_replies(source: socket.socket, chunks: Chunks, delay: float) -> None:
    """Timestamp chunks on arrival, so that the delays of a long reply overlap."""
    with suppress(OSError):
        while chunk := source.recv(1 << 18):
            chunks.put((time.monotonic() + delay, chunk))
    chunks.put((0, b""))


def deliver_replies(chunks: Chunks, sink: socket.socket) -> None:
    with suppress(OSError):
        for due_at, chunk in iter(chunks.get, (0, b"")):
            if (remaining := due_at - time.monotonic()) > 0:
                time.sleep(remaining)
            sink.sendall(chunk)
    shut_down_writes(sink)


def shut_down_writes(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    serve_forever(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
