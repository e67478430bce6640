"""The dotted names under which classes are stored."""

import re
import sys
from pathlib import Path

_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def get_dotted_name(cls: type) -> str:
    return f"{get_module_name(cls.__module__)}.{cls.__qualname__}"


def get_template_directory(mailer_name: str) -> str:
    """`OrderMailer` keeps its templates in `order_mailer`."""
    return _WORD_BOUNDARY.sub("_", mailer_name).lower()


def get_module_name(name: str) -> str:
    """The name by which a worker imports the module that runs here as `__main__`."""
    if name != "__main__":
        return name
    main = sys.modules[name]
    if main.__spec__:
        return main.__spec__.name
    return Path(getattr(main, "__file__", name)).stem


def find_loaded_class(name: str) -> type | None:
    """The class of that name among the modules already imported. Runs no code."""
    parts = name.split(".")
    for split in range(len(parts) - 1, 0, -1):
        module = ".".join(parts[:split])
        is_script = module not in sys.modules and module == get_module_name("__main__")
        value: object = sys.modules.get("__main__" if is_script else module)
        for attribute in parts[split:]:
            value = getattr(value, "__dict__", {}).get(attribute)
        if isinstance(value, type):
            return value
    return None


def list_all_classes() -> list[type]:
    """Every class in the process. It is slow, but SQLAlchemy has no public list of models."""
    classes: dict[int, type] = {}  # By id, since some are unhashable.
    pending: list[type] = [object]
    while pending:
        if id(cls := pending.pop()) not in classes:
            classes[id(cls)] = cls
            pending += type.__subclasses__(cls)
    return list(classes.values())
