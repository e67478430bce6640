"""Moves an async job's blocking call to a helper thread, so that it blocks only that job."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from jobkit.utils.greenlets import (
    TaskScope,
    find_scope,
    is_in_task_greenlet,
    thread_state,
    wait_for,
)

if TYPE_CHECKING:
    import asyncio

# The event loop waits this long for a call before it resumes other jobs. Most calls are faster.
_INLINE_WAIT = 0.002
_THREAD_IDLE_TIMEOUT = 60.0

# By process id, the request queue of each idle helper thread. There is no upper limit: a call
# that found no thread could be the commit for which all the others wait.
_idle_threads: dict[int, list[SimpleQueue[Callable[[], None]]]] = {}


def call_in_thread[T](function: Callable[[], T]) -> T:
    """Call `function` from a task's greenlet. The caller must bound how many run at once."""
    return wait_for_future(_submit(function))


class CallLimiter:
    """Runs at most `limit` calls of async jobs at once. The others wait without a thread."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._semaphores: WeakKeyDictionary[object, asyncio.Semaphore] = WeakKeyDictionary()

    def call[T](self, function: Callable[[], T], discard: Callable[[T], None] | None = None) -> T:
        """With `discard`, a cancelled task does not wait, and `discard` gets the late result."""
        if not is_in_task_greenlet():
            return function()
        import asyncio

        if (loop := asyncio.get_running_loop()) not in self._semaphores:
            self._semaphores[loop] = asyncio.Semaphore(self._limit)
        wait_for((semaphore := self._semaphores[loop]).acquire())
        try:
            return wait_for_future(_submit(function), discard)
        finally:
            semaphore.release()


#: For writes to the queue on its own connections.
queue_calls = CallLimiter(4)


def complete_future[T](future: Future[T], function: Callable[[], T]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


def wait_for_future[T](future: Future[T], discard: Callable[[T], None] | None = None) -> T:
    try:
        future.exception(_INLINE_WAIT)
    except TimeoutError:
        try:
            wait_for(_wait_until_done(future, find_scope(), is_cancellable=discard is not None))
        except BaseException:
            if discard:
                future.add_done_callback(lambda _: future.exception() or discard(future.result()))
            raise
    return future.result()


async def _wait_until_done(
    future: Future[Any], scope: TaskScope | None, *, is_cancellable: bool
) -> None:
    """A task must not unwind while a thread uses its connection, so a cancellation is deferred."""
    import asyncio

    loop, done, cancellation = asyncio.get_running_loop(), asyncio.Event(), None
    future.add_done_callback(lambda _: loop.call_soon_threadsafe(done.set))
    while not future.done():
        try:
            await done.wait()
        except asyncio.CancelledError as error:
            if is_cancellable:
                raise
            cancellation = error
    if cancellation and (task := asyncio.current_task()):
        if scope and scope.interrupt:  # The job may never reach another `await`.
            raise cancellation
        task.uncancel()
        task.cancel(*cancellation.args)  # The task's next `await` raises it.


def _submit[T](function: Callable[[], T]) -> Future[T]:
    future, idle_threads = Future[T](), _idle_threads.setdefault(os.getpid(), [])
    try:
        requests = idle_threads.pop()
    except IndexError:
        serve = partial(_serve_requests, requests := SimpleQueue(), idle_threads)
        threading.Thread(target=serve, name="jobkit-blocking-call", daemon=True).start()

    def call() -> T:
        try:
            if enter_thread_state := thread_state.get():
                with enter_thread_state():
                    return function()
            return function()
        finally:
            idle_threads.append(requests)  # Before the result, so that the next call reuses it.

    requests.put(partial(copy_context().run, complete_future, future, call))
    return future


def _serve_requests(
    requests: SimpleQueue[Callable[[], None]], idle_threads: list[SimpleQueue[Callable[[], None]]]
) -> None:
    while True:
        try:
            request = requests.get(timeout=_THREAD_IDLE_TIMEOUT)
        except Empty:
            with suppress(ValueError):  # A caller has just taken this thread.
                idle_threads.remove(requests)
                return
        else:
            request()
            del request  # It references the job's context.
