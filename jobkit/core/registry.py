"""Finds the class of a stored name, importing only from the app's own packages."""

import difflib
import pkgutil
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from jobkit.core.definition import job_classes
from jobkit.errors import UnknownJobClass
from jobkit.utils.class_names import find_loaded_class
from jobkit.utils.logging import logger

if TYPE_CHECKING:
    from jobkit.core.job import Job


class Registry:
    def __init__(self, app_packages: Sequence[str], job_packages: Sequence[str]) -> None:
        self._job_packages = job_packages
        self._prefixes = tuple(
            f"{name}." for name in (*app_packages, *job_packages, "jobkit.mailer")
        )
        self._classes: dict[str, type[Job]] = {}
        self._has_imported_jobs = False

    def find_job(self, name: str) -> type[Job]:
        cls = self._classes.get(name)
        if cls is None:
            cls = self._classes[name] = self._import_job_class(name)
        return cls

    def find_class(self, name: str) -> type | None:
        """An enum, a dataclass or a model."""
        if (cls := find_loaded_class(name)) is None:
            self._import_defining_module(name)
        return cls or find_loaded_class(name)

    def find_job_by_short_name(self, name: str) -> type[Job]:
        """As `find_job`, for a name that a person typed: `ChargeJob` suffices if it is unique."""
        if "." in name:
            return self.find_job(name)
        self.import_jobs()
        classes = {cls for cls in job_classes.values() if not cls._definition.abstract}
        matches = sorted(cls._definition.name for cls in classes if cls.__name__ == name)
        if len(matches) == 1:
            return self.find_job(matches[0])
        if matches:
            raise UnknownJobClass(f"{name} could be {' or '.join(matches)}. Give the dotted name.")
        similar = difflib.get_close_matches(name, [cls.__name__ for cls in classes], n=1)
        suggestion = f"Did you mean {similar[0]}?" if similar else "Give its dotted name."
        raise UnknownJobClass(f"There is no job class {name}. {suggestion}")

    def is_importable(self, name: str) -> bool:
        """Whether a worker imports the module of the dotted `name` on demand."""
        return name.startswith(self._prefixes)

    def import_jobs(self) -> None:
        """Import every module of the job packages, to learn their classes and aliases."""
        if self._has_imported_jobs:
            return
        self._has_imported_jobs = True
        pending = list(self._job_packages)
        while pending:
            name = pending.pop()
            try:
                path = getattr(import_module(name), "__path__", ())
            except Exception as error:  # One broken module must not hide the others.
                if not _is_module_missing(error, name):
                    logger.error("Could not import %s: %r", name, error)
                continue
            names = (module.name for module in pkgutil.iter_modules(path, f"{name}."))
            pending += [child for child in names if not child.endswith(".__main__")]

    def _import_job_class(self, name: str) -> type[Job]:
        try:
            if name not in job_classes:
                self._import_defining_module(name)
        except Exception as error:
            raise UnknownJobClass(f"Importing {name} failed: {error!r}") from error
        if name not in job_classes:
            self.import_jobs()
        if name not in job_classes:
            candidates = [key for key in job_classes if key.endswith(f".{name.split('.')[-1]}")]
            suggestion = f"Did you mean {min(candidates)}? " if candidates else ""
            raise UnknownJobClass(
                f"There is no job class {name}. {suggestion}"
                "If it was renamed, list this name in its aliases. "
                "If it is defined outside the app's package, add its package to JOBKIT_IMPORTS."
            )
        return job_classes[name]

    def _import_defining_module(self, name: str) -> None:
        module = name
        while (module := module.rpartition(".")[0]) and f"{module}.".startswith(self._prefixes):
            try:
                if not module.endswith(".__main__"):
                    import_module(module)
                return
            except ModuleNotFoundError as error:
                if not _is_module_missing(error, module):
                    raise


def _is_module_missing(error: Exception, module: str) -> bool:
    """Whether `module` itself is missing, as opposed to something that it imports."""
    return isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
