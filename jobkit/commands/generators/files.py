"""Renders files, and writes all of them or none."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined

from jobkit.errors import ConfigurationError

type Action = Literal["create", "exists", "identical", "overwrite"]


@dataclass(frozen=True, slots=True)
class Change:
    """A generator's action on one file. Only "create" and "overwrite" write to it."""

    action: Action
    path: Path


@dataclass(frozen=True, slots=True)
class File:
    """The path and content of a file to write."""

    path: Path
    content: str
    shared: bool = False
    """A shared file belongs to the app once it exists, so even `force` does not overwrite it."""


def render_template(template: str, /, **context: object) -> str:
    """Render one of the files in `templates/`."""
    return _get_environment().get_template(f"{template}.jinja").render(context)


def write_files(files: Sequence[File], *, force: bool = False) -> list[Change]:
    """Write `files`, having first checked that every one of them can be written."""
    changes = [Change(_choose_action(file, force=force), file.path) for file in files]
    writes = [
        file
        for file, change in zip(files, changes, strict=True)
        if change.action in ("create", "overwrite")
    ]
    for file in writes:
        _check_writable(file.path)
    for file in writes:
        file.path.parent.mkdir(parents=True, exist_ok=True)
        file.path.write_bytes(file.content.encode())
    return changes


def _choose_action(file: File, *, force: bool) -> Action:
    if not file.path.exists():
        return "create"
    if file.path.is_dir():
        raise ConfigurationError(f"{file.path} is a directory. Move it, or choose another name.")
    if file.path.read_bytes() == file.content.encode():
        return "identical"
    if file.shared:
        return "exists"
    if not force:
        raise ConfigurationError(f"{file.path} already exists. Pass --force to overwrite it.")
    return "overwrite"


def _check_writable(path: Path) -> None:
    nearest = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
    if nearest != path and not nearest.is_dir():
        raise ConfigurationError(f"{nearest} is a file, and a directory is needed there. Move it.")
    if not os.access(nearest, os.W_OK):
        raise ConfigurationError(f"{nearest} is read-only. Change its permissions.")


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("jobkit.commands.generators"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    environment.filters["quoted"] = lambda text: json.dumps(text, ensure_ascii=False)
    return environment
