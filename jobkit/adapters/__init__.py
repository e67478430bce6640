"""Adapters carry a payload to wherever it will run. `execute` does the rest."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobkit.adapters.alarm import AlarmRun as AlarmRun
    from jobkit.adapters.celery import CeleryAdapter as CeleryAdapter
    from jobkit.adapters.inline import InlineAdapter as InlineAdapter
    from jobkit.adapters.rq import RQAdapter as RQAdapter
    from jobkit.adapters.solid import SolidAdapter as SolidAdapter
    from jobkit.adapters.test import TestAdapter as TestAdapter
    from jobkit.adapters.threaded import AsyncAdapter as AsyncAdapter
    from jobkit.config.work_options import WorkOptions as WorkOptions
    from jobkit.core.adapter import Adapter as Adapter
    from jobkit.core.execution.executor import execute as execute
    from jobkit.core.execution.run import Run as Run
    from jobkit.payload import Outcome as Outcome
    from jobkit.payload import Payload as Payload
else:
    # Loaded at first use, so that no engine is imported for an app that does not use it.
    _MODULES = {
        "AlarmRun": ".alarm",
        "WorkOptions": "..config.work_options",
        "execute": "..core.execution.executor",
        "Outcome": "..payload",
        "Payload": "..payload",
        "Run": "..core.execution.run",
    }

    def __getattr__(name):
        if name not in _MODULES and not name.endswith("Adapter"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES.get(name, "jobkit"), __name__), name)
