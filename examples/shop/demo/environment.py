"""The shop, its workers and a mail server, all on loopback and in a temporary directory."""

import os
import re
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from email import message_from_bytes, policy
from email.message import EmailMessage
from tempfile import TemporaryDirectory
from typing import Self

import click
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session

from demo.process import Process

HOST = "127.0.0.1"

_JOB_LINE = re.compile(r"[\d:]{8} (Performed|Suspended|Retrying|Discarded|Error|Step|The process)")
_JOB_ID = re.compile(r"Job ID: [\w-]+(\w{4})")


class DemoError(Exception):
    """A scenario's check failed, or a process exited."""


class DemoEnvironment:
    """A context manager that stops its processes on exit. `config` is the shop's Flask config."""

    def __init__(self, **config: object) -> None:
        self._exit_stack = ExitStack()
        self._processes: list[Process] = []
        self._port, mail_port = _find_free_ports(2)
        self._mail_server = Controller(
            self, HOST, mail_port, server_hostname=HOST, ready_timeout=30
        )
        self.url = f"http://{HOST}:{self._port}/"
        self.password = secrets.token_hex(4)
        self.inbox: list[EmailMessage] = []
        self._config = {
            "SERVER_NAME": f"{HOST}:{self._port}",
            "SECRET_KEY": secrets.token_urlsafe(),
            "ADMIN_PASSWORD": f'"{self.password}"',  # As JSON text, or 1e10 would be a number.
            "MAIL_SERVER": HOST,
            "MAIL_PORT": mail_port,
            **config,
        }

    def __enter__(self) -> Self:
        self._data_directory = self._exit_stack.enter_context(
            TemporaryDirectory(prefix="jobkit-demo-")
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def start(self, *worker_flags: str) -> None:
        """Return once the web server and the first worker are ready."""
        self._mail_server.start()
        self._exit_stack.callback(self._mail_server.stop)
        seed_process = self.spawn("flask", "seed")
        if seed_process.popen.wait():
            raise DemoError(f"`flask seed` failed.\n{self._read_log_tails()}")
        self._processes.remove(seed_process)
        web = self.spawn("flask", "run", "--host", HOST, "--port", str(self._port))
        self.worker = self.spawn("jobkit", "work", *worker_flags)
        self.wait_until("the shop to start", lambda: web.has_printed("Running on"))
        self.wait_until("the worker to start", lambda: self.worker.has_printed("Environment:"))

    def spawn(self, *arguments: str) -> Process:
        """Start a process without the caller's FLASK_ variables, which may name a real database."""
        variables = {k: v for k, v in os.environ.items() if not k.startswith("FLASK_")}
        variables |= {f"FLASK_{key}": str(value) for key, value in self._config.items()}
        variables |= {
            "SHOP_INSTANCE_PATH": self._data_directory,
            "FLASK_APP": "shop",
            "FLASK_SKIP_DOTENV": "1",
            "PYTHONUTF8": "1",
        }
        process = Process(arguments, variables, _print_job_line)
        self._exit_stack.callback(process.stop)
        self._processes.append(process)
        return process

    def wait_until[T](
        self, description: str, predicate: Callable[[], T | None], timeout: float = 90
    ) -> T:
        deadline = time.monotonic() + timeout
        while not (value := predicate()):
            if exited_names := [p.name for p in self._processes if p.popen.poll() is not None]:
                raise DemoError(f"`{exited_names[0]}` has exited.\n{self._read_log_tails()}")
            if time.monotonic() > deadline:
                raise DemoError(f"Timed out waiting for {description}.\n{self._read_log_tails()}")
            time.sleep(0.05)
        return value

    def read_logs(self) -> str:
        return "\n".join(line for process in self._processes for line in process.lines)

    async def handle_DATA(self, _: SMTP, __: Session, envelope: Envelope) -> str:
        """aiosmtpd calls this for each message."""
        message = message_from_bytes(envelope.original_content or b"", policy=policy.default)
        click.secho(f"  mail to {message['To']}: {message['Subject']}", fg="cyan")
        self.inbox.append(message)
        return "250 OK"

    def _read_log_tails(self) -> str:
        return "\n".join(
            line for p in self._processes for line in (f"--- {p.name}", *p.lines[-20:])
        )


def _print_job_line(line: str) -> None:
    """Skip mail jobs, because `handle_DATA` prints each message."""
    if _JOB_LINE.match(line) and ("DeliveryJob (" not in line or "Error" in line):
        click.secho("  " + _JOB_ID.sub(r"…\1", line), dim=True)


def _find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]
