"""Defers a request's enqueues, so that they can commit or roll back with a later write."""

from contextlib import suppress
from typing import Any, cast

from flask import g
from sqlalchemy.orm import Session

from jobkit.core.adapter import Adapter
from jobkit.core.app_state import AppState
from jobkit.orm.pending_writes import DeferredWrites, deferred_writes
from jobkit.orm.transactions import Transaction

_get_globals = cast("Any", g)._get_current_object


class _RequestWrites(DeferredWrites):
    def __init__(self, app_state: AppState) -> None:
        super().__init__()
        self.app_state = app_state
        self.outer = deferred_writes.get()  # Of a request that calls a test client.
        self.accepts_writes = True
        self._globals = _get_globals()

    def is_current(self) -> bool:
        """False in a nested app context, which has another session."""
        try:
            return _get_globals() is self._globals
        except RuntimeError:
            return False

    def find_session(self) -> Session | None:
        return self.app_state.session.find() if self.is_current() else None


def _get_request_writes() -> _RequestWrites | None:
    deferred = cast("_RequestWrites | None", deferred_writes.get())
    return deferred if deferred and deferred.is_current() else None


def start_request(app_state: AppState) -> None:
    deferred_writes.set(_RequestWrites(app_state))


def get_deferred_writes(adapter: Adapter) -> DeferredWrites | None:
    """The list for an enqueue to `adapter` that follows no write, or None to send it now."""
    deferred = _get_request_writes()
    if deferred is None or adapter.runs_inline or adapter.app_state.session.is_missing:
        return None
    return deferred if deferred.accepts_writes else None


def send_deferred_jobs() -> None:
    """Send the current request's deferred jobs, unless a write has followed them."""
    deferred = _get_request_writes()
    if deferred and deferred.writes and not deferred.app_state.session.get_write_transaction():
        deferred.send_all()


def finish_request() -> None:
    """Send the deferred jobs or join them to the open write transaction. Raise if a send failed."""
    if (deferred := _get_request_writes()) is None:
        return
    deferred.accepts_writes = False
    if deferred.writes:
        if (session := deferred.find_session()) is not None:
            Transaction.of(session).join_deferred_writes()
        deferred.send_all()
    if error := deferred.error:
        deferred.error = None
        raise error


def tear_down_request(_app: object, **_: object) -> None:
    """Flask emits no `request_finished` if it propagates the view's exception."""
    if deferred := _get_request_writes():
        if deferred.accepts_writes:
            with suppress(Exception):  # `enqueue_failed` has reported it.
                finish_request()
        deferred_writes.set(deferred.outer)
