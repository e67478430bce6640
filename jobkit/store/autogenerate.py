"""Keeps the app's own `flask db migrate` or `alembic revision` from dropping jobkit's tables.

Alembic loads this through an entry point, so it works even where the app is not imported.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alembic.autogenerate.api import AutogenContext
    from alembic.runtime.plugins import Plugin
    from alembic.util import PriorityDispatchResult


def setup(plugin: Plugin) -> None:
    """Called during `import alembic`, before its global comparators exist."""
    from alembic.util import DispatchPriority

    # Unless env.py lists its plugins, only those named `alembic.autogenerate.*` are used.
    type(plugin)("alembic.autogenerate.jobkit").add_autogenerate_comparator(
        _hide_tables, "autogenerate", priority=DispatchPriority.FIRST
    )


def _hide_tables(context: AutogenContext, _operations: object) -> PriorityDispatchResult:
    from alembic.util import PriorityDispatchResult

    if context.opts.get("version_table") != "jobkit_version":
        # Removing the drop operations afterwards would still log "Detected removed table".
        context._name_filters = [*context._name_filters, _is_app_object]
    return PriorityDispatchResult.CONTINUE


def _is_app_object(name: str | None, kind: str, _parents: Any) -> bool:
    if kind != "table" or not (name or "").startswith("jobkit_"):
        return True
    from jobkit.store.schema import metadata

    return name not in metadata.tables
