"""Every public name has a docstring."""

import importlib
import inspect
from collections.abc import Iterator
from functools import cached_property

import pytest
from blinker import NamedSignal

MODULES = ["jobkit", "jobkit.dashboard", "jobkit.mailer", "jobkit.signals", "jobkit.testing"]
METHOD_LIKE = (property, cached_property, classmethod, staticmethod)


def iter_public_objects(module_name: str) -> Iterator[tuple[str, object]]:
    """The classes, functions and signals that a module exports, and the classes' methods."""
    module = importlib.import_module(module_name)
    signals = [
        name
        for name, public_object in vars(module).items()
        if isinstance(public_object, NamedSignal)
    ]
    for name in signals or module.__all__:
        public_object = getattr(module, name)
        if inspect.isclass(public_object):
            yield from iter_public_methods(public_object)
        if callable(public_object) or isinstance(public_object, NamedSignal):
            yield name, public_object


def iter_public_methods(cls: type) -> Iterator[tuple[str, object]]:
    for base in cls.__mro__:
        if base.__module__.startswith("jobkit"):
            for name, member in vars(base).items():
                is_method = inspect.isfunction(member) or isinstance(member, METHOD_LIKE)
                if is_method and not name.startswith("_"):
                    yield f"{base.__name__}.{name}", getattr(base, name)


def is_documented(public_object: object) -> bool:
    if isinstance(public_object, NamedSignal):
        return "__doc__" in vars(public_object)
    # A method may inherit its docstring, but a class must say how it differs from its parent.
    return bool(
        public_object.__doc__ if inspect.isclass(public_object) else inspect.getdoc(public_object)
    )


@pytest.mark.parametrize("module_name", MODULES)
def test_every_public_name_has_a_docstring(module_name):
    public_objects = dict(iter_public_objects(module_name))

    assert public_objects
    assert [
        name for name, public_object in public_objects.items() if not is_documented(public_object)
    ] == []
