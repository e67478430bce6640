"""The `celery` adapter. Celery's own command takes `--app jobkit.adapters.celery`."""

from typing import Any, cast

from jobkit.adapters.broker import bootstrap
from jobkit.adapters.selection import select_adapter
from jobkit.utils.optional_imports import require_packages

with require_packages("celery redis", "The celery adapter"):
    from jobkit.adapters.celery.adapter import CeleryAdapter

__all__ = ["CeleryAdapter"]


def __getattr__(name: str) -> Any:
    """Provide the `app` attribute that the `celery` command reads."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return cast("CeleryAdapter", select_adapter(bootstrap.load_app_state(), "celery")).celery
