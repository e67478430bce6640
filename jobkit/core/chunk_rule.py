"""`@chunked`: which jobs may run together, in one session and one commit."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jobkit.arguments import read_call
from jobkit.arguments.canonical import build_fingerprint, canonicalize
from jobkit.config.durations import Duration, to_seconds
from jobkit.core.contexts import get_key_scope
from jobkit.core.flow_control import JobFunction
from jobkit.errors import DeserializationError
from jobkit.payload import Payload, to_json

if TYPE_CHECKING:
    from jobkit.core.job import Job

MAX_CHUNK_SIZE = 10_000


@dataclass(frozen=True)
class ChunkRule:
    size: int
    wait: float
    key: JobFunction | None

    def check(self, cls: type[Job]) -> None:
        conflicts = {
            "a workflow": cls._is_workflow,
            "an async perform (perform_chunk may be async)": cls._definition.is_async,
            'isolation = "process"': cls.isolation == "process",
            "rerun_after_crash = False": not cls.rerun_after_crash,
            "transactional = False": vars(cls).get("transactional") is False,
        }
        for name, applies in conflicts.items():
            if applies:
                raise TypeError(f"{cls.__name__} cannot combine @chunked with {name}.")
        if self.key:
            self.key.check(cls, "key")

    def build_key(self, job: Job) -> str:
        """Hash the value of `key`. It is stored, since a worker groups jobs before loading them."""
        assert self.key
        arguments = job._definition.get_named_arguments(job)
        return build_fingerprint([("key", (self.key.evaluate(job, arguments),), {})])

    def get_group(self, cls: type[Job], payload: Payload) -> Hashable:
        """A value that is equal for jobs that may share a chunk."""
        text = payload.arguments
        if not (self.key or '"metadata"' in text or '"contexts"' in text):
            return cls._definition
        try:
            call, job = read_call(text), object.__new__(cls)
            job.metadata, job._contexts = call.metadata or {}, call.contexts
            scope = to_json(canonicalize(get_key_scope(job)))
        except DeserializationError, KeyError:  # Its own run reports the damage or the context.
            return payload.job_id
        if self.key and call.chunk_key is None:  # It was enqueued before the class had a key.
            return payload.job_id
        # The first job's contexts enclose the chunk, so each other job must override all of them.
        return cls._definition, call.chunk_key, scope, frozenset(call.contexts or ())


def chunked[J: type[Job]](
    size: int = 100, wait: Duration = 0, key: Callable[..., object] | None = None
) -> Callable[[J], J]:
    """Run up to `size` ready jobs in one session, and commit once with their completion.

    Jobs share a chunk if their metadata and `key` are equal. `key` names parameters of `perform`.
    A partial chunk starts once its oldest job has been ready for `wait`.
    """
    if inspect.isclass(size):
        raise TypeError("Write @chunked(), with parentheses.")
    if type(size) is not int or not 1 <= size <= MAX_CHUNK_SIZE:
        raise ValueError(f"size must be an int from 1 to {MAX_CHUNK_SIZE:,}; got {size!r}.")
    if to_seconds(wait) < 0:
        raise ValueError(f"wait must not be negative; got {wait!r}.")
    if key is not None and not callable(key):
        raise TypeError(f"key must be a function of perform's parameters; got {key!r}.")
    rule = ChunkRule(size, to_seconds(wait), JobFunction(key) if key else None)

    def decorate(cls: J) -> J:
        if not hasattr(cls, "_definition"):
            raise TypeError("@chunked goes on a job's class.")
        rule.check(cls)
        cls._chunk_rule, cls.transactional = rule, True
        return cls

    return decorate
