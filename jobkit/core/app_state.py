"""jobkit's state for one Flask app. Several apps in a process share nothing."""

import pkgutil
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

from flask import Flask, appcontext_popped, current_app, has_app_context
from sqlalchemy.orm import scoped_session

from jobkit import signals
from jobkit.arguments import Loader
from jobkit.arguments.masking import Masker
from jobkit.config.app_layout import detect_layout
from jobkit.config.settings import Settings, normalize_adapter_name
from jobkit.core import log_subscriber  # noqa: F401  # Importing it connects the log listeners.
from jobkit.core.options import check_queue
from jobkit.core.registry import Registry
from jobkit.errors import ConfigurationError, UncommittedJobs
from jobkit.orm.async_session import AsyncAppSession
from jobkit.orm.session import AppSession
from jobkit.utils.logging import install_default_handler

if TYPE_CHECKING:
    from email.message import EmailMessage

    from sqlalchemy.ext.asyncio import async_sessionmaker

    from jobkit.core.adapter import Adapter
    from jobkit.core.job import Job

ADAPTERS = {
    "solid": "jobkit.adapters.solid:SolidAdapter",
    "async": "jobkit.adapters.threaded:AsyncAdapter",
    "inline": "jobkit.adapters.inline:InlineAdapter",
    "test": "jobkit.adapters.test:TestAdapter",
    "celery": "jobkit.adapters.celery:CeleryAdapter",
    "rq": "jobkit.adapters.rq:RQAdapter",
}

_current_app = cast("Any", current_app)._get_current_object


def get_app_state() -> AppState:
    try:
        app_state: AppState = _current_app().extensions["jobkit"]
    except RuntimeError:
        raise ConfigurationError(
            "jobkit needs an app context. Outside a request, use `with app.app_context():`."
        ) from None
    except KeyError:
        raise ConfigurationError(
            "jobkit is not set up on this app. Add JobKit(app), or kit.init_app(app)."
        ) from None
    return app_state


def find_app_state() -> AppState | None:
    return current_app.extensions.get("jobkit") if has_app_context() else None


class AppState:
    """Each attribute is created at first use, so that config may change after `create_app()`."""

    def __init__(
        self,
        app: Flask,
        scoped: scoped_session[Any] | None,
        async_session: async_sessionmaker[Any] | None = None,
    ) -> None:
        self.app = app
        self._scoped = scoped
        self._create_session: Callable[..., AppSession] = (
            partial(AsyncAppSession, async_session) if async_session else AppSession
        )
        self._adapters: dict[object, Adapter] = {}
        self._adapters_by_class: dict[type[Job], tuple[object, Adapter]] = {}
        self._lock = threading.RLock()
        #: Replaces every other adapter, in a test.
        self.override: Adapter | None = None
        #: Replaces the mail server, in a test.
        self.outbox: list[EmailMessage] | None = None
        #: How far a test has moved the queue's clock.
        self.clock_offset = 0.0
        #: When to try again to start `JOBKIT_RUN_WORKER`'s worker, by the monotonic clock.
        self.retry_worker_at = 0.0

    def now(self) -> float:
        return time.time() + self.clock_offset

    @cached_property
    def settings(self) -> Settings:
        settings = Settings.read(self.app.config, root=detect_layout(self.app).root)
        if settings.debug:
            install_default_handler()
        return settings

    @cached_property
    def session(self) -> AppSession:
        return self.find_session()

    def create_job_context(self) -> AbstractContextManager[object]:
        """A new app context with its own session. The caller's session is unchanged."""
        context, session = self.app.app_context(), self.session
        return session.enter_with_new_session(context) if session.is_thread_scoped else context

    def cache_teardown_checks(self) -> None:
        """Flask inspects each teardown function at each call, which is an eighth of a short job."""
        ensure_sync = self.app.ensure_sync
        known = {id(f): f for f in self.app.teardown_appcontext_funcs if ensure_sync(f) is f}
        self.app.ensure_sync = lambda func: known.get(id(func)) or ensure_sync(func)  # type: ignore[method-assign]

    def find_session(self) -> AppSession:
        db = self.app.extensions.get("sqlalchemy")
        if db is None or self._scoped not in (None, db.session):
            return self._create_session(self._scoped)
        if find_app_state() is self:
            return self._create_session(db.session, dict(db.engines))
        with self.app.app_context():
            return self._create_session(db.session, dict(db.engines))

    @cached_property
    def registry(self) -> Registry:
        layout = detect_layout(self.app)
        # An app that is created in a subpackage may keep its jobs there.
        name = self.app.import_name
        nested = [f"{name}.jobs"] if name.startswith(f"{layout.top_level}.") else []
        packages = dict.fromkeys([layout.jobs_package, *nested, *self.settings.imports])
        mailers = [] if layout.is_package else ["mailers"]
        return Registry([layout.top_level, *mailers], list(packages))

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.registry.find_class, self.session.get)

    @cached_property
    def masker(self) -> Masker:
        return Masker(self.settings.filter_arguments)

    @cached_property
    def queue_names(self) -> dict[str, str]:
        """Each queue's stored name, checked and prefixed."""
        return _QueueNames(self.settings.queue_prefix)

    @property
    def adapter(self) -> Adapter:
        """The app's default adapter."""
        return self.override or self.adapter_named(self.settings.queue_adapter)

    def get_job_adapter(self, cls: type[Job]) -> Adapter:
        """The adapter of a job class, after checking that it is usable and supports the class."""
        choice = self.override or cls.queue_adapter
        entry = self._adapters_by_class.get(cls)
        if entry is None or entry[0] is not choice:
            adapter = self.override or (self.adapter_named(choice) if choice else self.adapter)
            adapter.check_class(cls)
            adapter.check_for_enqueue()
            entry = self._adapters_by_class[cls] = choice, adapter
        return entry[1]

    def adapter_named(self, choice: object) -> Adapter:
        key = normalize_adapter_name(choice) if isinstance(choice, str) else choice
        with self._lock:
            if key not in self._adapters:
                self._adapters[key] = _build_adapter(key).bind_app_state(self)
            return self._adapters[key]

    def close(self) -> None:
        """Stop threads and close connections. They are recreated at their next use."""
        # An adapter is removed only after it is closed: its last jobs may still enqueue others.
        while adapters := list(self._adapters.items()):
            for key, adapter in adapters:
                adapter.close()
                self._adapters.pop(key, None)
                self._adapters_by_class = {}
        self._adapters_by_class = {}
        for name in ("settings", "registry", "loader", "masker", "queue_names"):
            vars(self).pop(name, None)

    def report_uncommitted(self, labels: list[str]) -> None:
        error = build_uncommitted_error(labels)
        signals.left_uncommitted.emit(self.app, error=error)
        if self.app.testing and find_app_state() is self:
            # Raised later: here it would keep the session's own teardown from finishing.
            def raise_error(_: Flask, **__: object) -> None:
                appcontext_popped.disconnect(raise_error)
                raise error

            appcontext_popped.connect(raise_error, self.app, weak=False)


def build_uncommitted_error(labels: list[str]) -> UncommittedJobs:
    names = ", ".join(list(dict.fromkeys(labels))[:10])
    return UncommittedJobs(
        f"{names} will not take effect: the session had uncommitted writes, and was then closed "
        "with neither commit() nor rollback(). Commit it, or enqueue with set(immediately=True)."
    )


def _build_adapter(choice: Any) -> Adapter:
    if isinstance(choice, str):
        try:
            choice = pkgutil.resolve_name(ADAPTERS.get(choice, choice))
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigurationError(f"Cannot load the adapter {choice!r}: {error}") from error
    if not hasattr(choice, "bind_app_state"):
        raise ConfigurationError(f"{choice!r} is not an adapter. Subclass jobkit.Adapter.")
    return cast("Adapter", choice() if isinstance(choice, type) else choice)


class _QueueNames(dict[str, str]):
    def __init__(self, prefix: str) -> None:
        self._prefix = f"{prefix}_" if prefix else ""

    def __missing__(self, name: str) -> str:
        stored = check_queue(self._prefix + check_queue(name))
        if len(self) < 1000:
            self[name] = stored
        return stored
