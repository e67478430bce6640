"""Test an app's jobs and mail with no worker and no waiting.

Under pytest, ask for the `job_queue` fixture. Anywhere else, use `with JobQueue(app) as job_queue`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobkit.testing.queue import JobQueue as JobQueue
    from jobkit.testing.seen_job import SeenJob as SeenJob
else:
    # Loaded at first use: pytest imports this package in every run.
    _MODULES = {"JobQueue": "queue", "SeenJob": "seen_job"}
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
