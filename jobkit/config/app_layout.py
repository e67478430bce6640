"""Locates an app's source code, which determines the paths of its jobs and config files."""

import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from flask import Flask

FACTORY_NAMES = ("create_app", "make_app")


@dataclass(frozen=True, slots=True)
class AppLayout:
    """The location of an app's top-level package or module."""

    root: Path
    """Its parent directory."""
    top_level: str
    """Its import name."""
    is_package: bool

    @property
    def jobs_package(self) -> str:
        """The import name of `jobs/`: inside a package, or beside a single file."""
        return f"{self.top_level}.jobs" if self.is_package else "jobs"


def detect_layout(app: Flask) -> AppLayout:
    """Locate `app`, with the same result whether it was imported or run as a script."""
    module = find_defining_module(app)
    if module is None or (file := _get_module_file(module)) is None:
        return _detect_directory_layout(_get_app_directory(app), module_name="app")

    # A script is called `__main__`. Its spec has the real name only under `python -m`.
    if module.__spec__ is None or module.__spec__.name == "__main__":
        return _detect_directory_layout(file.parent, module_name=file.stem)

    names = module.__spec__.name.split(".")
    depth = len(names) if file.stem == "__init__" else len(names) - 1
    return AppLayout(root=file.parents[depth], top_level=names[0], is_package=depth > 0)


def find_defining_module(app: Flask) -> ModuleType | None:
    """Return the module that creates `app`, or None if it cannot be determined."""
    named_module = sys.modules.get(app.import_name)
    if named_module is not None and app.import_name not in sys.stdlib_module_names:
        return named_module

    # The name is only a label, as in `Flask("My shop")`. A factory is tried first because
    # every process loads it, whereas only some load the `wsgi.py` that calls it.
    modules = _find_modules_under(_get_app_directory(app))
    factories = (module for module in modules if _defines_factory(module))
    app_modules = (module for module in modules if any(v is app for v in vars(module).values()))
    return next(factories, None) or next(app_modules, None)


def _get_app_directory(app: Flask) -> Path:
    # A label such as `Flask("test")` or `Flask("site")` resolves to the standard library.
    directory, stdlib = Path(app.root_path).absolute(), Path(sysconfig.get_path("stdlib"))
    return Path.cwd() if directory in (stdlib, stdlib / app.import_name) else directory


def _detect_directory_layout(directory: Path, *, module_name: str) -> AppLayout:
    layout = AppLayout(root=directory, top_level=module_name, is_package=False)
    while (layout.root / "__init__.py").is_file() and layout.root.name:
        layout = AppLayout(root=layout.root.parent, top_level=layout.root.name, is_package=True)
    return layout


def _find_modules_under(directory: Path) -> list[ModuleType]:
    return [
        module
        for module in list(sys.modules.values())
        if (file := _get_module_file(module))
        and file.is_relative_to(directory)
        and "site-packages" not in file.relative_to(directory).parts
    ]


def _defines_factory(module: ModuleType) -> bool:
    factories = (vars(module).get(name) for name in FACTORY_NAMES)
    return any(getattr(factory, "__module__", None) == module.__name__ for factory in factories)


def _get_module_file(module: object) -> Path | None:
    # Not getattr(module, "__file__"): on a lazy module, that triggers imports.
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file).absolute() if isinstance(file, str) and file != "<stdin>" else None
