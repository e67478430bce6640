"""The one event loop of each process, and how other threads run code on it."""

import contextvars
import os
import threading
import types
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from jobkit.utils.blocking_calls import complete_future, wait_for_future
from jobkit.utils.greenlets import (
    TaskScope,
    drive_coroutine,
    find_scope,
    is_in_task_greenlet,
    run_in_greenlet,
)
from jobkit.utils.greenlets import thread_state as thread_state

if TYPE_CHECKING:
    import asyncio

_INTERRUPT_INTERVAL = 0.05  # A timeout or a cancel reaches a waiting thread between two waits.

# By process, since a fork inherits no thread, and by the name of the loop's thread.
_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}
_loop_lock = threading.Lock()


def run_if_coroutine(value: Any) -> Any:
    """`value`, or its result if it is a coroutine."""
    if type(value) is not types.CoroutineType:
        return value
    if is_in_task_greenlet():
        return drive_coroutine(value)
    return LoopCall().run(partial(drive_coroutine, value))


def run_awaitable(awaitable: Awaitable[object]) -> None:
    async def wait() -> None:
        await awaitable

    run_if_coroutine(wait())


class LoopCall:
    """Runs a function in a task on the event loop, while the calling thread waits for it."""

    def __init__(self) -> None:
        self.scope = TaskScope()
        self._requests: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def run[T](self, function: Callable[[], T]) -> T:
        """An interrupt of the calling thread cancels the task, and is raised once that ends."""
        loop, scope, result = get_event_loop(), self.scope, Future[T]()

        async def run_task() -> None:
            # It captures SystemExit too, which would otherwise stop the loop for every job.
            await run_in_greenlet(scope, partial(complete_future, result, function))

        def start_task() -> None:
            scope.main_task = loop.create_task(run_task())
            scope.main_task.add_done_callback(lambda _: self._requests.put(None))

        loop.call_soon_threadsafe(start_task, context=contextvars.copy_context())
        try:
            self._serve_requests()
        except BaseException as interrupt:
            scope.interrupt = interrupt
            loop.call_soon_threadsafe(scope.cancel_if_interrupted)
            if not result.done():
                self._serve_requests()  # The job has stopped only once its task has.
            if scope.interrupt:
                raise
        return result.result()

    def call_in_caller[T](self, function: Callable[[], T]) -> T:
        """From the task, call `function` in the thread that waits."""
        self._requests.put(partial(complete_future, future := Future[T](), function))
        return wait_for_future(future)

    def _serve_requests(self) -> None:
        while True:
            try:
                request = self._requests.get(timeout=_INTERRUPT_INTERVAL)
            except Empty:
                continue
            if request is None:
                return
            request()


def find_event_loop() -> asyncio.AbstractEventLoop | None:
    """Return the loop that runs this process's async jobs, if one has been started."""
    return _loops.get((os.getpid(), __name__))


def get_event_loop() -> asyncio.AbstractEventLoop:
    import asyncio

    # A loop that waits outside a task, as for `perform_now` in a callback, needs a second loop.
    caller = threading.current_thread().name
    name = f"{caller}.nested" if caller.startswith(__name__) else __name__
    with _loop_lock:
        if (key := (os.getpid(), name)) not in _loops:
            loop = _loops[key] = asyncio.new_event_loop()
            loop.set_task_factory(_create_task)
            threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
        return _loops[key]


def _create_task(
    loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any
) -> asyncio.Task[Any]:
    """Run the tasks that a job creates, as by `gather`, in the job's scope too."""
    import asyncio

    if (scope := find_scope()) is None or not is_in_task_greenlet():
        return asyncio.Task(coroutine, loop=loop, **options)

    async def run_in_scope() -> Any:
        return await run_in_greenlet(scope, partial(drive_coroutine, coroutine))

    task = asyncio.Task(run_in_scope(), loop=loop, **options)
    task.add_done_callback(lambda _: coroutine.close())  # It may be cancelled before it starts.
    return task
