"""The pytest plugin. It imports nothing more until a test asks for `job_queue`."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from flask import Flask

    from jobkit.testing.queue import JobQueue

_QUEUE: pytest.StashKey[JobQueue] = pytest.StashKey()


@pytest.fixture
def job_queue(app: Flask, request: pytest.FixtureRequest) -> Iterator[JobQueue]:
    """Holds the jobs and mail of the `app` fixture's app, and runs jobs when the test says so."""
    from jobkit.testing.queue import JobQueue

    queue = request.node.stash[_QUEUE] = JobQueue(app)
    with queue.installed():
        yield queue
    del request.node.stash[_QUEUE]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Check here, since pytest reports a failure in a fixture's teardown beside a passed test."""
    __tracebackhide__ = True
    yield
    if queue := item.stash.get(_QUEUE, None):
        queue.verify()
