"""Names the jobkit spelling of what users of Celery, RQ and Sidekiq type from habit."""

import inspect
import warnings
from collections.abc import Collection, Iterable
from types import CodeType
from typing import NoReturn

_ATTRIBUTE_SPELLINGS = {
    **dict.fromkeys(("queue", "queue_name"), "queue_as = ..."),
    **dict.fromkeys(
        ("max_retries", "retries", "max_attempts", "autoretry_for", "retry_on"),
        "@retry_on(SomeError, attempts=...) above the class",
    ),
    **dict.fromkeys(
        ("retry_backoff", "default_retry_delay"), "@retry_on(SomeError, wait=...) above the class"
    ),
    **dict.fromkeys(("time_limit", "soft_time_limit", "job_timeout"), "timeout = ..."),
    **dict.fromkeys(("ignore_result", "result_ttl"), "keep_result = ..."),
    "discard_on": "@discard_on(SomeError) above the class",
    "rate_limit": "@rate_limit(...) above the class",
    "acks_late": "rerun_after_crash = ...",
}
_OPTION_SPELLINGS = {
    **dict.fromkeys(("countdown", "delay"), "set(wait=...)"),
    **dict.fromkeys(("eta", "at", "run_at"), "set(wait_until=...)"),
    **dict.fromkeys(("expires", "ttl"), "set(expires_in=...) or set(expires_at=...)"),
    **dict.fromkeys(("time_limit", "soft_time_limit", "job_timeout"), "set(timeout=...)"),
    **dict.fromkeys(("retry", "max_retries"), "@retry_on(SomeError, attempts=...) on the class"),
    "at_front": "set(priority=-1)",
}


class MissingAttribute:
    """An attribute that does not exist, and whose `AttributeError` says what to use."""

    def __init__(self, hint: str) -> None:
        self._hint = hint

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} has no attribute {self._name!r}. {self._hint}")


def reject_unknown_option(name: str, known_names: Collection[str]) -> NoReturn:
    spelling = _OPTION_SPELLINGS.get(name)
    hint = f"Write {spelling}." if spelling else f"The options are {', '.join(known_names)}."
    raise TypeError(f"set() got an unexpected keyword argument {name!r}. {hint}")


def warn_of_ignored_attributes(cls: type) -> None:
    """A warning, not an error, because code outside the class may read the attribute."""
    for name, value in vars(cls).items():
        if name in _ATTRIBUTE_SPELLINGS and not hasattr(value, "__get__"):
            classes = [c for c in cls.__mro__ if not c.__module__.startswith("jobkit.")]
            members = (getattr(m, "fget", m) for c in classes for m in vars(c).values())
            functions = (inspect.unwrap(m) for m in members if inspect.isroutine(m))
            if not _is_name_used(name, (getattr(f, "__code__", None) for f in functions)):
                warnings.warn(
                    f"jobkit ignores {cls.__name__}.{name}. Write {_ATTRIBUTE_SPELLINGS[name]}",
                    skip_file_prefixes=(__file__.removesuffix("spelling_hints.py"),),
                    stacklevel=2,
                )


def _is_name_used(name: str, constants: Iterable[object]) -> bool:
    codes = (code for code in constants if isinstance(code, CodeType))
    return any(name in code.co_names or _is_name_used(name, code.co_consts) for code in codes)
