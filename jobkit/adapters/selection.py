"""Selects the one adapter that a `jobkit work` process serves."""

from jobkit.core.adapter import Adapter
from jobkit.core.app_state import AppState
from jobkit.core.definition import job_classes
from jobkit.errors import ConfigurationError
from jobkit.utils.logging import logger


def select_adapter(app_state: AppState, name: str | None) -> Adapter:
    """Resolve `--adapter`, preferring an adapter instance with that `name` in the app's config."""
    if name is None:
        return app_state.adapter
    app_state.registry.import_jobs()
    choices = _group_classes_by_adapter(app_state)
    instances = (choice for choice in choices if getattr(choice, "name", None) == name.lower())
    return app_state.adapter_named(next(instances, name))


def warn_unserved_adapters(app_state: AppState, served_adapter: Adapter) -> None:
    """Log the job classes that need a worker for an adapter other than `served_adapter`."""
    app_state.registry.import_jobs()
    for choice, class_names in _group_classes_by_adapter(app_state).items():
        class_list = ", ".join(class_names[:5]) + " and others" * (len(class_names) > 5)
        try:
            adapter = app_state.adapter_named(choice)
        except ConfigurationError as error:
            logger.warning("The adapter of %s is not usable. %s", class_list, error)
            continue
        if adapter is not served_adapter and adapter.needs_worker:
            name = choice if isinstance(choice, str) else adapter.name
            logger.warning(
                f"This worker does not run {class_list}, whose adapter is {name}. "
                f"Run `jobkit work --adapter {name}` too."
            )


def _group_classes_by_adapter(app_state: AppState) -> dict[object, list[str]]:
    """Map each configured adapter, the default first, to the names of its job classes."""
    class_names: dict[object, list[str]] = {
        app_state.settings.queue_adapter: ["jobs with no queue_adapter"]
    }
    for cls in dict.fromkeys(job_classes.values()):
        if (choice := cls.queue_adapter) and not cls._definition.abstract:
            class_names.setdefault(choice, []).append(cls.__name__)
    return class_names
