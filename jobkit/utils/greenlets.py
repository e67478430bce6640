"""Lets synchronous code in an asyncio task wait without blocking the event loop.

Each task of an async job runs in a greenlet. So the one synchronous executor serves async jobs
too, and a call such as `db.session.commit()` can suspend its job while other jobs continue.
"""

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from greenlet import getcurrent, greenlet

if TYPE_CHECKING:
    import asyncio

type ContextFactory = Callable[[], AbstractContextManager[None]]

#: Entered each time a task resumes, to restore its job's thread-local state.
thread_state: ContextVar[ContextFactory | None] = ContextVar("jobkit.thread_state", default=None)


class TaskScope:
    """The state that the tasks of one job share."""

    main_task: asyncio.Task[Any] | None = None
    #: Why the main task is being cancelled. Any thread may set it.
    interrupt: BaseException | None = None
    #: The job's timeout does not run inside this context.
    pause_timeout: ContextFactory = nullcontext
    #: While a task waits in a synchronous call, the futures of the other tasks that are ready.
    paused_tasks: list[asyncio.Future[None]] | None = None

    def cancel_if_interrupted(self) -> None:
        if self.interrupt and self.main_task:
            self.main_task.cancel()

    def raise_interrupt(self, traceback: types.TracebackType | None) -> None:
        """If there is an interrupt, raise it in place of the main task's cancellation."""
        if interrupt := self.interrupt:
            self.interrupt = None
            while self.main_task and self.main_task.uncancel():
                pass
            raise interrupt.with_traceback(traceback) from None


class _TaskGreenlet(greenlet):
    # SQLAlchemy's async drivers then wait by passing their awaitables to this greenlet's parent.
    __sqlalchemy_greenlet_provider__ = True
    __slots__ = ("is_forwarding", "scope")

    scope: TaskScope
    is_forwarding: bool  # Whether it passes on a coroutine's own `await`.


def find_scope() -> TaskScope | None:
    """The scope of the current task, if it is a job's."""
    current: greenlet | None = getcurrent()
    while current is not None and not isinstance(current, _TaskGreenlet):
        current = current.parent
    return None if current is None else current.scope


def is_in_task_greenlet() -> bool:
    return type(getcurrent()) is _TaskGreenlet


def wait_for[T](awaitable: Awaitable[T]) -> T:
    """Await from a synchronous call, which must appear atomic to the job's other tasks."""
    parent: Any = getcurrent().parent
    result: T = parent.switch(awaitable)
    return result


def drive_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` in the current task's greenlet, and return its value."""
    current: Any = getcurrent()
    resume: Callable[[Any], Any] = coroutine.send
    value = None
    while True:
        try:
            future = resume(value)
        except StopIteration as stop:
            result: T = stop.value
            return result
        current.is_forwarding = True
        try:
            resume, value = coroutine.send, current.parent.switch(future)
        except BaseException as error:
            resume, value = coroutine.throw, error


@types.coroutine
def run_in_greenlet[T](scope: TaskScope, function: Callable[[], T]) -> Generator[Any, Any, T]:
    """Await this in a task to call `function`, which may use `wait_for` and `drive_coroutine`."""
    child = _TaskGreenlet(function)
    child.scope, child.gr_context = scope, getcurrent().gr_context
    enter_thread_state = thread_state.get()
    resume: Callable[..., Any] = child.switch
    values: tuple[Any, ...] = ()
    while True:
        while scope.paused_tasks is not None:
            try:
                yield from _pause_task(scope.paused_tasks).__await__()
            except GeneratorExit:
                raise
            except BaseException as error:
                resume, values = child.throw, (error,)
        child.parent, child.is_forwarding = getcurrent(), False  # An eager task changes parents.
        if enter_thread_state:
            with enter_thread_state():
                request = resume(*values)
        else:
            request = resume(*values)
        if child.dead:
            result: T = request
            return result
        try:
            if child.is_forwarding:
                resume, values = child.switch, ((yield request),)
            else:
                resume, values = child.switch, ((yield from _await_exclusively(scope, request)),)
        except GeneratorExit:
            raise
        except BaseException as error:
            resume, values = child.throw, (error,)


def _pause_task(paused_tasks: list[asyncio.Future[None]]) -> asyncio.Future[None]:
    import asyncio

    paused_tasks.append(future := asyncio.get_running_loop().create_future())
    return future


def _await_exclusively(scope: TaskScope, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
    paused_tasks: list[asyncio.Future[None]] = []
    scope.paused_tasks = paused_tasks
    try:
        return (yield from awaitable.__await__())
    finally:
        scope.paused_tasks = None
        for future in paused_tasks:
            if not future.done():
                future.set_result(None)
