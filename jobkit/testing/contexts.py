"""Keeps a test's app context and session separate from those of its requests and jobs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

from jobkit.core.app_state import AppState, find_app_state


@contextmanager
def enter_test_context(app_state: AppState) -> Iterator[None]:
    """Give the test an app context, unless it has one, and each of its requests another.

    Flask would run the requests in the test's context. They would then share its `g` and its
    session, and never be torn down, which hides a missing commit.
    """
    app, serve = app_state.app, app_state.app.wsgi_app

    def serve_in_new_context(environ: Any, start_response: Any) -> Iterable[bytes]:
        try:
            with app_state.create_job_context():
                return serve(environ, start_response)
        finally:
            refresh_session(app_state)

    own_context = nullcontext() if find_app_state() is app_state else app.app_context()
    with own_context, patch.object(app, "wsgi_app", serve_in_new_context):
        yield


def refresh_session(app_state: AppState) -> None:
    """Have the test's records show what other sessions committed, unless it has changes."""
    if (
        find_app_state() is app_state
        and app_state.session.get_transaction()
        and not app_state.session.get_write_transaction()
    ):
        app_state.session.discard()
        app_state.session.get().expire_all()
