"""A loopback TCP proxy, in its own process, that adds network latency.

with DelayProxy(postgres.port, delay=0.001) as proxy:
    slow_url = proxy.url_for(postgres_url)
"""

import sys
from pathlib import Path

from sqlalchemy import make_url

from tests.support.service import HOST, Command, Service


class DelayProxy(Service):
    """Adds `delay` seconds to each round trip to `target_port`, without limiting bandwidth."""

    drops_root_privileges = False  # An unprivileged user may be unable to read our interpreter.

    def __init__(self, target_port: int, *, delay: float) -> None:
        super().__init__()
        self.target_port = target_port
        self.delay = delay

    def url_for(self, url: str) -> str:
        return str(make_url(url).set(port=self.port))

    def build_command(self) -> Command:
        arguments = (HOST, self.port, self.target_port, self.delay)
        return [sys.executable, "-I", Path(__file__).with_name("relay.py"), *map(str, arguments)]
