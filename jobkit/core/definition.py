"""Per-class data, computed once when a job class is defined."""

import inspect
import math
from annotationlib import Format
from collections.abc import Hashable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from jobkit.config.durations import to_seconds
from jobkit.core import callbacks
from jobkit.core.options import OPTION_NAMES
from jobkit.core.spelling_hints import warn_of_ignored_attributes
from jobkit.utils.class_names import get_dotted_name

if TYPE_CHECKING:
    from jobkit.core.job import Job

DEFAULT_TIMEOUT = 4 * 3600.0

# Every job class that has been imported, by its stored name and by its aliases.
job_classes: WeakValueDictionary[str, type[Job]] = WeakValueDictionary()


class Definition:
    def __init__(self, cls: type[Job]) -> None:
        _check_class(cls)
        warn_of_ignored_attributes(cls)
        self.name = get_dotted_name(cls)
        #: Whether it is defined in the running script, and no enqueue has checked that yet.
        self.needs_import_check = cls.__module__ == "__main__"
        self.has_perform_chunk = cls.perform_chunk.__qualname__ != "Job.perform_chunk"
        has_perform = getattr(cls.perform, "__qualname__", "") != "Job.perform"
        self.abstract = not (has_perform or self.has_perform_chunk)
        self.is_async = inspect.iscoroutinefunction(cls.perform)
        # As strings: an annotation may name something that is imported only for type checkers.
        signature = inspect.signature(cls.perform, annotation_format=Format.STRING)
        self.signature = signature.replace(parameters=list(signature.parameters.values())[1:])
        self.timeout = math.inf if cls.timeout is None else to_seconds(cls.timeout)
        self.enqueue_chain = callbacks.collect_callbacks(cls, "enqueue")
        self.has_around_enqueue = any(link.timing == "around" for link in self.enqueue_chain)
        self.perform_chain = callbacks.collect_callbacks(cls, "perform")
        self.discard_chain = callbacks.collect_callbacks(cls, "discard")
        self._short_name = cls.__name__
        self._names_by_shape: dict[Hashable, tuple[str, ...]] = {}
        for name in (self.name, *vars(cls).get("aliases", ())):
            job_classes[name] = cls

    def check_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[str, ...]:
        """Raise `TypeError` unless the call fits `perform`. Returns the name of each of `args`."""
        shape = (len(args), *kwargs) if kwargs else len(args)
        names = self._names_by_shape.get(shape)
        if names is None:
            names = self._bind(args, kwargs)
            if len(self._names_by_shape) < 256:
                self._names_by_shape[shape] = names
        return names

    def get_named_arguments(self, job: Job) -> dict[str, Any]:
        """Every parameter of `perform` with its value in `job`, defaults included."""
        bound = self.signature.bind(*job.args, **job.kwargs)
        bound.apply_defaults()
        return bound.arguments

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[str, ...]:
        if self.abstract:
            raise TypeError(f"{self._short_name} has no perform() method. Define one.")
        try:
            self.signature.bind_partial(*args, **kwargs)  # Reports a typo before a missing name.
            self.signature.bind(*args, **kwargs)
        except TypeError as error:
            parameter_names = ", ".join(self.signature.parameters)
            message = f"{self._short_name}.perform({parameter_names}): {error}"
            if options := (kwargs.keys() - self.signature.parameters.keys()) & {*OPTION_NAMES}:
                message += f". Write {self._short_name}.set({min(options)}=...).perform_later(...)."
            raise TypeError(message) from None
        parameters = self.signature.parameters.values()
        names = [p.name for p in parameters if p.kind <= p.VAR_POSITIONAL]
        return tuple(names[min(index, len(names) - 1)] for index in range(len(args)))


class class_only(classmethod):  # type: ignore[type-arg]
    """A class method that rejects calls on an instance, whose arguments it would ignore."""

    def __get__(self, job: Any, cls: Any = None) -> Any:
        if job is None or job.executions:  # A running job may enqueue more of its own class.
            return MethodType(self.__func__, cls or type(job))

        def reject_call(*args: object, **kwargs: object) -> None:
            name, method = type(job).__name__, self.__func__.__name__
            raise TypeError(
                f"{name}(...).{method}() would drop the job's arguments. "
                f"Write {name}.{method}(...), or send a built job with .enqueue()."
            )

        return reject_call


def check_job_class(cls: type) -> None:
    if not hasattr(cls, "_definition"):
        raise TypeError(f"Expected jobs, such as MyJob(argument), but got a {cls.__name__}.")


def _check_class(cls: type[Job]) -> None:
    attributes, name = vars(cls), cls.__name__
    if "__init__" in attributes:
        raise TypeError(f"{name} must not define __init__: its arguments go to perform().")
    if inspect.isgeneratorfunction(cls.perform) or inspect.isasyncgenfunction(cls.perform):
        raise TypeError(f"{name}.perform must not yield: its body would never run.")
    if isinstance(attributes.get("perform"), staticmethod | classmethod):
        raise TypeError(f"{name}.perform must be an ordinary method that takes self.")
    if not isinstance(inspect.getattr_static(cls, "perform_chunk"), classmethod | staticmethod):
        raise TypeError(f"{name}.perform_chunk must be a @classmethod that takes the jobs.")
    if cls.isolation not in ("thread", "process"):
        raise ValueError(f'{name}.isolation must be "thread" or "process"; got {cls.isolation!r}.')
    if isinstance(attributes.get("aliases"), str):
        raise TypeError(f"{name}.aliases must be a list of dotted names.")
    if cls.timeout is not None and to_seconds(cls.timeout) <= 0:
        raise ValueError(f"{name}.timeout must be longer than zero, or None for no timeout.")
    if len(get_dotted_name(cls)) > 255:
        raise ValueError(f"The dotted name of {name} is longer than 255 characters.")
