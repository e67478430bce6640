"""Flow control: concurrency limits, rate limits, unique jobs, debouncing and fair share.

A key is a function that takes, by name, whichever parameters of `perform` it needs, and
optionally the job's `metadata`:

    @limits_concurrency(to=1, key=lambda order: order.customer_id)
    class ChargeJob(Job):
        def perform(self, order, *, notify=True): ...

This module declares the rules and builds their keys. `jobkit.store` enforces them.
"""

import hashlib
import inspect
import time
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, cast

import msgspec

from jobkit.arguments import dump_value
from jobkit.arguments.canonical import canonicalize
from jobkit.config.durations import Duration, to_seconds
from jobkit.core.contexts import get_key_contexts, get_key_scope
from jobkit.core.definition import job_classes
from jobkit.payload import Debounce, Flow, Limit, Payload, UniqueConstraint, to_json

if TYPE_CHECKING:
    from jobkit.core.job import Job

type Key = Callable[..., object] | str | None
type RuleKind = Literal["limit", "rate", "unique", "debounce", "fair_share"]
type _Constraint = Limit | UniqueConstraint | Debounce

_MIN_WEIGHT, _MAX_WEIGHT = 0.001, 1_000_000


class JobFunction:
    """A constant, or a function of a job's named arguments and `metadata`."""

    def __init__(self, value: object) -> None:
        self.value = value
        self._parameters: tuple[str, ...] = ()
        if callable(value):
            self._parameters = (
                *inspect.signature(value, annotation_format=Format.STRING).parameters,
            )

    def check(self, cls: type[Job], role: str) -> None:
        parameters = cls._definition.signature.parameters
        unknown = [name for name in self._parameters if name not in (*parameters, "metadata")]
        if unknown and not cls._definition.abstract:
            raise TypeError(
                f"The {role} of {cls.__name__} asks for {unknown[0]!r}, but its perform() takes "
                f"({', '.join(parameters)}). Name the {role}'s parameters after those of perform()."
            )

    def evaluate(self, job: Job, arguments: dict[str, Any]) -> object:
        if not callable(self.value):
            return self.value
        # A parameter of `perform` that is named `metadata` takes precedence.
        return self.value(**{name: arguments.get(name, job.metadata) for name in self._parameters})


@dataclass(frozen=True)
class FlowRule:
    """One decorator's declaration. A fair share has a `weight`, and the others have `build`."""

    kind: RuleKind
    key: JobFunction
    group: str | None = None
    build: Callable[[str], _Constraint] | None = None
    weight: JobFunction | None = None
    declared_at: float = field(default_factory=time.time)

    def check(self, cls: type[Job]) -> None:
        self.key.check(cls, "key")
        if self.weight:
            self.weight.check(cls, "weight")

    def build_key(self, job: Job, arguments: dict[str, Any]) -> str:
        group = self.group or job._definition.name
        if self.kind not in ("unique", "debounce"):
            value, scope = self.key.evaluate(job, arguments), None
        elif self.key.value is None:
            value, scope = arguments, get_key_scope(job)
        else:  # Two tenants may have the same record ids, and a merge would lose one's job.
            value, scope = self.key.evaluate(job, arguments), get_key_contexts(job)
        values = [value, scope] if scope else [value]
        return self.get_key_prefix(group) + _hash_key(job, group, *values)

    def get_key_prefix(self, group: str) -> str:
        return f"{self.kind}:{group[-60:]}:"


def limits_concurrency[J: type[Job]](
    to: int = 1,
    key: Key = None,
    group: str | None = None,
    on_conflict: Literal["block", "discard"] = "block",
) -> Callable[[J], J]:
    """Let at most `to` jobs with the same key be ready or running at once.

    Others are blocked, or are discarded under `on_conflict="discard"`. Classes that name the
    same `group` share their limits.
    """
    _check_count("limits_concurrency", to)
    _check_choice("on_conflict", on_conflict, "block", "discard")
    discard = on_conflict == "discard"
    return _make_decorator(
        FlowRule("limit", JobFunction(key), group, lambda k: Limit(k, to, discard=discard))
    )


def rate_limit[J: type[Job]](
    limit: int, /, per: Duration = 60, key: Key = None, group: str | None = None
) -> Callable[[J], J]:
    """Let at most `limit` jobs with the same key start in any window of length `per`."""
    _check_count("rate_limit", limit)
    window = to_seconds(per)
    if window <= 0:
        raise ValueError(f"per={per!r} must be longer than zero.")
    return _make_decorator(
        FlowRule("rate", JobFunction(key), group, lambda k: Limit(k, limit, per=window))
    )


def unique[J: type[Job]](
    key: Key = None, until: Literal["started", "finished"] = "started"
) -> Callable[[J], J]:
    """Discard a job whose duplicate has not yet started, or not yet finished.

    The key defaults to all of the arguments and the job's metadata.
    """
    if isinstance(key, type):
        raise TypeError("@unique needs its parentheses: @unique().")
    _check_choice("until", until, "started", "finished")
    return _make_decorator(
        FlowRule("unique", JobFunction(key), None, lambda k: UniqueConstraint(k, until))
    )


def debounce[J: type[Job]](
    wait: Duration, key: Key = None, max_wait: Duration | None = None
) -> Callable[[J], J]:
    """Run once, `wait` after the last enqueue with the same key, and with its arguments.

    The run is due at most `max_wait` (by default ten times `wait`) after the first enqueue. The key
    defaults to all of the arguments and the job's metadata.
    """
    if isinstance(wait, type):
        raise TypeError("@debounce needs its wait, as in @debounce(5).")
    delay = to_seconds(wait)
    max_delay = 10 * delay if max_wait is None else to_seconds(max_wait)
    if delay <= 0:
        raise ValueError(f"wait={wait!r} must be longer than zero.")
    if max_delay < delay:
        raise ValueError(f"max_wait={max_wait!r} must be at least wait={wait!r}.")
    return _make_decorator(
        FlowRule("debounce", JobFunction(key), None, lambda k: Debounce(k, delay, max_delay))
    )


def fair_share[J: type[Job]](
    key: Callable[..., object] | str, weight: Callable[..., float] | float | None = None
) -> Callable[[J], J]:
    """Within a queue and priority, let keys take turns in proportion to their `weight`.

    Equal keys share their turns across classes. So do all jobs whose key is None or that have none.
    """
    if isinstance(key, type) or not (callable(key) or isinstance(key, str)):
        raise TypeError("@fair_share needs a key, as in @fair_share(lambda tenant_id: tenant_id).")
    if weight is not None and not callable(weight):
        _check_weight(weight, "@fair_share")
    weight_function = JobFunction(1 if weight is None else weight)
    return _make_decorator(FlowRule("fair_share", JobFunction(key), weight=weight_function))


def apply_flow_rules(job: Job, payload: Payload) -> None:
    """Set the fields of `payload` that follow from the job's flow-control decorators."""
    arguments = job._definition.get_named_arguments(job)
    constraints: dict[str, Any] = {}
    for rule in job._flow_rules:
        if rule.build:
            constraints[rule.kind] = rule.build(rule.build_key(job, arguments))
        elif rule.weight and (key := rule.key.evaluate(job, arguments)) is not None:
            payload.share_key = _hash_key(job, rule.kind, key)[:16]
            weight = rule.weight.evaluate(job, arguments)
            payload.share_weight = _check_weight(weight, type(job).__name__)
    if constraints:
        payload.flow = to_json(flow := Flow(**constraints))
        if flow.debounce:
            due_at = payload.enqueued_at + flow.debounce.wait
            payload.scheduled_at = max(payload.scheduled_at or 0, due_at)


def find_current_limit(job_class: str, stored: Limit, enqueued_at: float) -> Limit:
    """Return the limit that the class declares now, if this process is newer than the job."""
    cls = job_classes.get(job_class)
    for rule in cls._flow_rules if cls else ():
        has_same_key = stored.key.startswith(rule.get_key_prefix(rule.group or job_class))
        if rule.build and has_same_key and enqueued_at < rule.declared_at:
            return cast("Limit", rule.build(stored.key))
    return stored


def _make_decorator[J: type[Job]](rule: FlowRule) -> Callable[[J], J]:
    def decorate(cls: J) -> J:
        own_kinds = vars(cls).get("_own_flow_rule_kinds", ())
        if rule.kind in own_kinds:
            raise TypeError(f"{cls.__name__} can have only one {rule.kind} decorator.")
        rules = (*(other for other in cls._flow_rules if other.kind != rule.kind), rule)
        if {"unique", "debounce"} <= {other.kind for other in rules}:
            raise TypeError(
                f"{cls.__name__} cannot have both @unique, which keeps the first job, and "
                "@debounce, which keeps the last. Remove one of them."
            )
        rule.check(cls)
        cls._own_flow_rule_kinds, cls._flow_rules = (*own_kinds, rule.kind), rules
        return cls

    return decorate


def _hash_key(job: Job, group: str, *values: object) -> str:
    """Keys are stored hashed, since one may be long or a secret."""
    role = f"the key of {type(job).__name__}"
    parts = [canonicalize(msgspec.json.decode(dump_value(value, role))) for value in values]
    return hashlib.blake2b(to_json([group, *parts]).encode(), digest_size=16).hexdigest()


def _check_weight(weight: object, owner: str) -> float:
    if not (isinstance(weight, Real | Decimal) and _MIN_WEIGHT <= float(weight) <= _MAX_WEIGHT):
        raise ValueError(
            f"The weight of {owner} must be a number from {_MIN_WEIGHT} to {_MAX_WEIGHT:,}; "
            f"got {weight!r}."
        )
    return float(weight)


def _check_count(decorator: str, count: object) -> None:
    if type(count) is not int or count < 1:
        raise ValueError(f"@{decorator} needs a limit of 1 or more, as in @{decorator}(1).")


def _check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name}={value!r} must be {' or '.join(map(repr, choices))}.")
