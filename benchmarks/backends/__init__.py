"""The queues under test. Each module provides `Backend`, and is what its own worker imports."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Protocol, cast

from benchmarks.environment import BACKEND


class Backend(Protocol):
    WORKER_COMMAND: list[str]
    """The command for one worker process with default settings."""

    TUNED_WORKER_COMMAND: list[str]
    """The same, with the documented settings that drain fastest."""

    def install(self) -> None:
        """Connect, and create the tables in an empty store."""

    def enqueue_each(self, slots: range) -> None:
        """Enqueue a job per slot, with a call and a commit for each."""

    def enqueue_bulk(self, slots: range) -> None:
        """Enqueue a job per slot, with the fastest available API."""

    def count_unfinished(self) -> int:
        """How many jobs the store holds as waiting or running."""


def import_backend(*subpackages: str) -> ModuleType:
    """Import this trial's backend from this package, or from a subpackage such as "records"."""
    return import_module(".".join([__name__, *subpackages, BACKEND.lower()]))


def load_backend() -> Backend:
    backend = cast(Backend, import_backend())
    backend.install()
    return backend


def build_python_command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", module, *arguments]
