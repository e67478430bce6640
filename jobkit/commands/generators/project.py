"""The paths and import names of the app that the generators write into."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self

from flask import Flask
from flask.cli import prepare_import

from jobkit.commands.generators.files import File
from jobkit.config.app_layout import FACTORY_NAMES, detect_layout, find_defining_module
from jobkit.config.settings import Settings
from jobkit.errors import ConfigurationError


@dataclass(frozen=True, slots=True)
class AppImport:
    """How a test gets the app: it imports `name` from `module` and evaluates `expression`."""

    module: str
    expression: str

    @property
    def name(self) -> str:
        return self.expression.partition("(")[0]

    @property
    def is_factory(self) -> bool:
        return self.name != self.expression


@dataclass(frozen=True, slots=True)
class Project:
    """An app's directories and import names."""

    root: Path
    """The directory that contains the app's top-level package or module."""
    package: str | None
    """None for a single-file app."""
    app_import: AppImport
    config_dir: Path
    template_dir: Path | None

    @classmethod
    def from_app(cls, app: Flask, app_import_path: str | None) -> Self:
        """Describe `app`. `app_import_path` is the `--app` value that found it, if any."""
        layout = detect_layout(app)
        templates = app.template_folder
        return cls(
            root=layout.root,
            package=layout.top_level if layout.is_package else None,
            app_import=_find_app_import(app, app_import_path, fallback=layout.top_level),
            config_dir=Settings.read(app.config, root=layout.root).config_dir,
            template_dir=None if templates is None else Path(app.root_path, templates),
        )

    @property
    def tests_dir(self) -> Path:
        root = self.root.parent if self.root.name == "src" else self.root
        return next((root / n for n in ("tests", "test") if (root / n).is_dir()), root / "tests")

    def get_import_name(self, *names: str) -> str:
        """Return the dotted name of a module in the app's package, or beside its single file."""
        return ".".join((self.package, *names) if self.package else names)

    def get_directory(self, *names: str) -> Path:
        """Return the directory of the package that `get_import_name` names."""
        return self.root.joinpath(self.package or "", *names)

    def get_missing_init_files(self, *names: str) -> list[File]:
        """Return the `__init__.py` files that the nested packages `names` lack."""
        files = []
        for depth in range(1, len(names) + 1):
            directory = self.get_directory(*names[:depth])
            if (directory / "__init__.py").exists():
                continue
            if (module := directory.with_suffix(".py")).exists():
                raise ConfigurationError(
                    f"A {directory.name}/ package would hide {module}. "
                    f"Rename that file, or move it to {directory.name}/__init__.py."
                )
            files.append(File(directory / "__init__.py", "", shared=True))
        return files


def _find_app_import(app: Flask, app_import_path: str | None, *, fallback: str) -> AppImport:
    path, _, expression = (app_import_path or "").partition(":")
    paths = [path] if path else ["wsgi.py", "app.py"]  # Flask's own order of search
    modules = [sys.modules.get(prepare_import(path)) for path in paths] + [
        find_defining_module(app)
    ]

    for module in filter(None, modules):
        if app_expression := _find_app_expression(module, app, expression.strip()):
            name = module.__spec__.name if module.__spec__ else fallback
            return AppImport(name, app_expression)
    return AppImport(fallback, "app")


def _find_app_expression(module: ModuleType, app: Flask, expression: str) -> str | None:
    if expression:
        is_bare_factory = expression.isidentifier() and vars(module).get(expression) is not app
        return f"{expression}()" if is_bare_factory else re.sub(r"\s*\(", "(", expression, count=1)
    variables = (name for name, value in vars(module).items() if value is app)
    factories = (f"{name}()" for name in FACTORY_NAMES if name in vars(module))
    return next(variables, None) or next(factories, None)
