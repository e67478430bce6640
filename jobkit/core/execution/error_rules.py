"""What happens when a job raises: `retry_on`, `discard_on` and `rescue_from`.

The nearest class with a matching rule wins, and within it the most specific error, whatever the
order of the decorators. With no match, the error's `__cause__` is tried. An exception group is
matched by its members.
"""

import inspect
import random
from annotationlib import Format
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from jobkit.config.durations import Duration, to_seconds
from jobkit.core.options import Options
from jobkit.errors import get_cause_chain
from jobkit.utils.class_names import get_dotted_name

if TYPE_CHECKING:
    from jobkit.core.job import Job

type ErrorClasses = tuple[type[BaseException], ...]
type ErrorCallback = Callable[[Any, Any], object]
type Wait = Duration | Literal["polynomially_longer"] | Callable[..., Duration]

MAX_RETRY_DELAY = 7 * 86400  # Caps computed delays. A fixed `wait` is not capped.


@dataclass(frozen=True)
class Retry:
    errors: ErrorClasses
    counter_key: str  # The key of this rule's attempt count in `Payload.attempts`.
    wait: Wait
    attempts: int | None
    queue: str | None = None
    priority: int | None = None
    jitter: float = 0.15
    then: ErrorCallback | None = None

    def compute_delay(self, attempt: int, error: BaseException) -> float:
        if callable(self.wait):
            delay = (
                self.wait(attempt, error)
                if _accepts_error_argument(self.wait)
                else self.wait(attempt)
            )
            # Capped as an int too: `2**attempt` can overflow a float.
            delay = min(delay, MAX_RETRY_DELAY) if isinstance(delay, int | float) else delay
            return min(to_seconds(delay), MAX_RETRY_DELAY)
        jitter_factor = 1 + random.random() * self.jitter
        if isinstance(self.wait, str):
            return min(attempt**4 * jitter_factor + 2, MAX_RETRY_DELAY)
        return to_seconds(self.wait) * jitter_factor


def _accepts_error_argument(function: Callable[..., object]) -> bool:
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) > 1


@dataclass(frozen=True)
class Discard:
    errors: ErrorClasses
    then: ErrorCallback | None


@dataclass(frozen=True)
class Rescue:
    errors: ErrorClasses
    method: str


type Rule = Retry | Discard | Rescue
type Match = tuple[Rule, BaseException]


def retry_on[J: type[Job]](
    *errors: type[BaseException],
    wait: Wait = 3,
    attempts: int | None = 5,
    queue: str | None = None,
    priority: int | None = None,
    jitter: float | None = 0.15,
    then: ErrorCallback | None = None,
) -> Callable[[J], J]:
    """Run the job again when it raises one of `errors`.

    `wait` is a duration, `"polynomially_longer"`, or a function of the attempt's number (and,
    optionally, the error). `attempts` includes the first run; None is unlimited. When they are
    exhausted, `then(job, error)` runs and the job fails.
    """
    if isinstance(wait, str) and wait != "polynomially_longer":
        raise ValueError(
            f'wait={wait!r} is not known. Give seconds, a timedelta, "polynomially_longer" '
            "or a function."
        )
    Options(None if isinstance(wait, str) or callable(wait) else wait, None, queue, priority)
    if attempts is not None and (type(attempts) is not int or attempts < 1):
        raise ValueError(f"attempts={attempts!r} must be 1 or more, or None for no limit.")
    if jitter is not None and not 0 <= jitter <= 1:
        raise ValueError(f"jitter={jitter!r} must be a fraction of the wait, from 0 to 1.")
    error_classes = _validate_error_classes("retry_on", errors)
    counter_key = ", ".join(map(get_dotted_name, error_classes))
    return _make_rule_decorator(
        Retry(error_classes, counter_key, wait, attempts, queue, priority, jitter or 0, then)
    )


def discard_on[J: type[Job]](
    *errors: type[BaseException], then: ErrorCallback | None = None
) -> Callable[[J], J]:
    """Discard the job when it raises one of `errors`, after calling `then(job, error)`."""
    return _make_rule_decorator(Discard(_validate_error_classes("discard_on", errors), then))


def rescue_from[F: Callable[..., Any]](*errors: type[BaseException]) -> Callable[[F], F]:
    """Pass one of `errors` to this method. The job finishes, unless it calls `retry_job`."""
    error_classes = _validate_error_classes("rescue_from", errors)

    def decorate(method: F) -> F:
        if not inspect.isfunction(method):
            raise TypeError("@rescue_from goes on the method that handles the error.")
        vars(method).setdefault("jobkit_rescues", []).extend(error_classes)
        return method

    return decorate


def _validate_error_classes(decorator: str, errors: ErrorClasses) -> ErrorClasses:
    if not errors or not all(isinstance(e, type) and issubclass(e, BaseException) for e in errors):
        raise TypeError(f"@{decorator} takes exception classes, as in @{decorator}(TimeoutError).")
    return errors


def _make_rule_decorator[J: type[Job]](rule: Rule) -> Callable[[J], J]:
    def decorate(cls: J) -> J:
        if not isinstance(cls, type):
            raise TypeError("@retry_on and @discard_on go on the job's class, not on a method.")
        for other in _get_own_rules(cls):
            if shared_errors := set(rule.errors) & set(other.errors):
                raise TypeError(
                    f"{cls.__name__} has two rules for {shared_errors.pop().__name__}. Keep one."
                )
        cls._rules = (*vars(cls).get("_rules", ()), rule)
        return cls

    return decorate


def find_rule(cls: type[Job], error: BaseException) -> Match | None:
    """The rule that handles `error`, and the cause or group member that matched."""
    for cause in get_cause_chain(error):
        match = _find_direct_rule(cls, cause)
        if isinstance(cause, BaseExceptionGroup) and not _names_group_class(match):
            match = _find_group_rule(cls, cause) or match
        if match:
            return match
    return None


def find_member[E: BaseException](error: BaseException, error_class: type[E]) -> E | None:
    """`error` or the first of its group members that is an `error_class`."""
    return next((member for member in get_members(error) if isinstance(member, error_class)), None)


def get_members(error: BaseException) -> list[BaseException]:
    """The leaves of an exception group, or else `error` itself."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in get_members(member)]
    return [error]


def _find_direct_rule(cls: type[Job], error: BaseException) -> Match | None:
    for ancestor in cls.__mro__:
        # As with a callback, a subclass removes a handler by setting its name to None.
        rules = [
            rule
            for rule in _get_own_rules(ancestor)
            if not isinstance(rule, Rescue) or getattr(cls, rule.method)
        ]
        for error_class in type(error).__mro__:
            for rule in rules:
                if error_class in rule.errors:
                    return rule, error
    return None


def _names_group_class(match: Match | None) -> bool:
    return match is not None and any(issubclass(e, BaseExceptionGroup) for e in match[0].errors)


def _find_group_rule(cls: type[Job], group: BaseExceptionGroup[BaseException]) -> Match | None:
    """One member can cause a retry. Ending the job must not hide a member that has no rule."""
    matches = [
        next(filter(None, (_find_direct_rule(cls, c) for c in get_cause_chain(member))), None)
        for member in get_members(group)
    ]
    ranked_matches = sorted(
        filter(None, matches), key=lambda m: (Retry, Rescue, Discard).index(type(m[0]))
    )
    if not ranked_matches or not (isinstance(ranked_matches[0][0], Retry) or all(matches)):
        return None
    rule, member = ranked_matches[0]
    return rule, group if isinstance(group, rule.errors) else member


def _get_own_rules(cls: type) -> Iterator[Rule]:
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and (errors := getattr(member, "jobkit_rescues", None)):
            yield Rescue(tuple(errors), name)
    yield from vars(cls).get("_rules", ())
