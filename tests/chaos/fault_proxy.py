"""A loopback TCP proxy that discards bytes or resets connections on request."""

import socket
import struct
import threading
from contextlib import suppress

from sqlalchemy import make_url

from tests.support.service import HOST


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.is_broken = False


class FaultProxy:
    """A context manager. It runs in threads of the calling process."""

    def __init__(self, target_port):
        self._target = HOST, target_port
        self._listener = socket.create_server((HOST, 0))
        self._links = set()
        #: While set, new connections break too.
        self.breaks_new_connections = False

    def __enter__(self):
        threading.Thread(target=self._accept_connections, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset_connections()

    def build_url(self, url):
        return str(make_url(url).set(port=self._listener.getsockname()[1]))

    def break_connections(self):
        """Discard every byte of the open connections from now on, and keep them open."""
        for link in self._links.copy():
            link.is_broken = True

    def reset_connections(self):
        for link in self._links.copy():
            with suppress(OSError):
                # With a linger time of zero, `close` sends RST.
                link.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                link.client.shutdown(socket.SHUT_RD)

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._links.add(link := _Link(client, server))
            link.is_broken |= self.breaks_new_connections
            replies = threading.Thread(target=_forward, args=[link, server, client], daemon=True)
            replies.start()
            _forward(link, client, server)
            replies.join()
            self._links.discard(link)


def _forward(link, source, sink):
    with suppress(OSError):
        while chunk := source.recv(1 << 18):
            if not link.is_broken:
                sink.sendall(chunk)
    if source is link.client or not link.is_broken:
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RD)  # Ends the other direction, so that both are closed.
