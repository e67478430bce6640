"""Methods that run before, around and after an enqueue or a run.

    class ChargeJob(Job):
        @before_enqueue(when=lambda job: job.args[0].is_free)
        def skip(self):
            raise Abort

        @around_perform
        def audit(self):
            result = yield

A parent's callbacks come first. Before and around callbacks run as declared, after callbacks in
reverse. An around callback wraps only later ones. To remove a callback, set its name to None.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, overload

from jobkit.errors import Abort
from jobkit.utils.coroutines import run_if_coroutine

type Stage = Literal["enqueue", "perform", "discard"]
type Timing = Literal["before", "around", "after"]
type Condition = Callable[[Any], object] | str


class Callback(NamedTuple):
    stage: Stage
    timing: Timing
    when: Condition | None
    name: str = ""

    def applies_to(self, job: object) -> bool:
        if self.when is None:
            return True
        return bool(getattr(job, self.when)() if isinstance(self.when, str) else self.when(job))


class ChainResult:
    """The value that an around callback's `yield` gives."""

    value: Any = None


class _Decorator:
    def __init__(self, timing: Timing, stage: Stage, doc: str) -> None:
        self._timing: Timing = timing
        self._stage: Stage = stage
        self.__doc__ = f"{doc} `when` is a function of the job, or the name of one of its methods."

    @overload
    def __call__[F: Callable[..., Any]](self, method: F, /) -> F: ...
    @overload
    def __call__[F: Callable[..., Any]](self, /, *, when: Condition = ...) -> Callable[[F], F]: ...
    def __call__(self, method: Any = None, /, *, when: Condition | None = None) -> Any:
        def decorate(method: Any) -> Any:
            if (self._timing == "around") != inspect.isgeneratorfunction(method):
                rule = (
                    "be a plain def that yields once" if self._timing == "around" else "not yield"
                )
                raise TypeError(f"@{self._timing}_{self._stage} {method.__qualname__} must {rule}.")
            callback = Callback(self._stage, self._timing, when)
            method.jobkit_callbacks = (*getattr(method, "jobkit_callbacks", ()), callback)
            return method

        return decorate if method is None else decorate(method)


before_enqueue = _Decorator("before", "enqueue", "Run before the job is sent; `raise Abort` halts.")
around_enqueue = _Decorator("around", "enqueue", "Wrap the sending of the job: `yield` sends it.")
after_enqueue = _Decorator("after", "enqueue", "Run once the job has been sent.")
before_perform = _Decorator("before", "perform", "Run before `perform`; `raise Abort` halts.")
around_perform = _Decorator("around", "perform", "Wrap `perform`: `yield` gives its value.")
after_perform = _Decorator("after", "perform", "Run once `perform` has returned.")
after_discard = _Decorator("after", "discard", "Run with the error that discards or fails the job.")


def collect_callbacks(cls: type, stage: Stage) -> tuple[Callback, ...]:
    """A class's chain for one stage. Declaring a method again moves it to the end."""
    chain: dict[tuple[str, Timing], Callback] = {}
    for ancestor in reversed(cls.__mro__):
        for name, member in vars(ancestor).items():
            is_function = inspect.isfunction(member)
            for callback in getattr(member, "jobkit_callbacks", ()) if is_function else ():
                if callback.stage == stage and getattr(cls, name) is not None:
                    chain.pop((name, callback.timing), None)
                    chain[name, callback.timing] = callback._replace(name=name)
    return tuple(chain.values())


def run_chain(chain: Sequence[Callback], job: object, work: Callable[[], Any]) -> Any:
    """Run `work` inside the chain and return its value. Raises `Abort` if it was halted."""
    remaining = iter(chain)
    after_callbacks, around = run_before_callbacks(remaining, job)
    if around:
        with _AroundCallback(around, job, result := ChainResult()):
            result.value = run_chain(list(remaining), job, work)
        value = result.value
    else:
        value = work()
    run_after_callbacks(after_callbacks, job)
    return value


@contextmanager
def enter_chain(chain: Iterable[Callback], job: object, result: ChainResult) -> Iterator[None]:
    """As `run_chain`, for work that several jobs share. The block sets `result.value`."""
    remaining = iter(chain)
    after_callbacks, around = run_before_callbacks(remaining, job)
    if around:
        with _AroundCallback(around, job, result), enter_chain(remaining, job, result):
            yield
    else:
        yield
    run_after_callbacks(after_callbacks, job)


def run_before_callbacks(
    remaining: Iterator[Callback], job: object
) -> tuple[list[Callback], Callback | None]:
    """Run up to the next around callback. Returns the after callbacks so far, and that one."""
    after_callbacks: list[Callback] = []
    for callback in remaining:
        if callback.timing == "after":
            after_callbacks.append(callback)
        elif callback.applies_to(job):
            if callback.timing == "around":
                return after_callbacks, callback
            run_if_coroutine(getattr(job, callback.name)())
    return after_callbacks, None


def run_after_callbacks(after_callbacks: Sequence[Callback], job: object) -> None:
    for callback in reversed(after_callbacks):
        if callback.applies_to(job):
            run_if_coroutine(getattr(job, callback.name)())


class _AroundCallback:
    """Unlike `contextmanager`, it passes the result in, and treats a missing `yield` as `Abort`."""

    def __init__(self, callback: Callback, job: object, result: ChainResult) -> None:
        self._name, self._result = callback.name, result
        self._generator = getattr(job, callback.name)()

    def __enter__(self) -> None:
        try:
            next(self._generator)
        except StopIteration:
            raise Abort from None

    def __exit__(self, _: object, error: BaseException | None, _traceback: object) -> bool:
        is_abort = isinstance(error, Abort)  # An around callback that was entered still finishes.
        try:
            if error is None or is_abort:
                self._generator.send(self._result.value)
            else:
                self._generator.throw(error)
        except StopIteration:
            return not is_abort
        raise RuntimeError(f"{self._name} must yield only once.")
