"""Poll a condition until it is true or a timeout expires."""

import time
from collections.abc import Callable


def wait_until[T](
    condition: Callable[[], T | None],
    timeout: float = 20,
    message: str | Callable[[], str] = "",
    *,
    interval: float = 0.01,
) -> T:
    """Return the first truthy value of `condition()`.

    A callable `message` is called only on timeout, so it can describe the final state.
    """
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            reason = message() if callable(message) else message
            reason = reason or f"{getattr(condition, '__qualname__', condition)} returned {value!r}"
            raise AssertionError(f"Timed out after {timeout:g} s: {reason}")
        time.sleep(interval)
    return value
