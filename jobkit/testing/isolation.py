"""Keeps an app under test away from its real databases, queue and mail server."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from flask import Flask
from sqlalchemy import Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import CompileError

from jobkit.core.app_state import AppState
from jobkit.errors import ConfigurationError
from jobkit.orm.async_session import AsyncAppSession
from jobkit.utils.optional_imports import require_packages

_TEST_CONFIG = {
    "TESTING": True,
    "JOBKIT_QUEUE_ADAPTER": "test",
    "JOBKIT_DATABASE_URI": None,
    "MAIL_SUPPRESS_SEND": True,
}
_ASYNC_DRIVERS = {
    "sqlite": "aiosqlite",
    "postgresql": "psycopg",
    "mysql": "aiomysql",
    "mariadb": "aiomysql",
}


@contextmanager
def isolate_app(get_app: Callable[[], Flask], directory: Path) -> Iterator[Flask]:
    """Yield `get_app()` in testing mode, with an empty SQLite file in `directory` for each engine.

    `TEST_DATABASE_URL` names a database to use instead. Its tables are dropped afterwards.
    """

    def get_url(bind_key: object) -> str:
        return os.environ.get("TEST_DATABASE_URL") or f"sqlite:///{directory}/{bind_key}.sqlite3"

    # A factory may use its database before it returns, as `db.create_all()` does.
    with _override_config_on_registration(get_url):
        app = get_app()
    app.config.update(_TEST_CONFIG)

    with ExitStack() as stack:

        def create_test_engine(bind_key: object) -> Engine:
            engine = create_engine(get_url(bind_key))
            stack.callback(engine.dispose)
            return engine

        app_state: AppState | None = app.extensions.get("jobkit")
        db = app.extensions.get("sqlalchemy")
        if db is not None:
            with app.app_context():
                for engine in db.engines.values():
                    engine.dispose()
                engines = {bind_key: create_test_engine(bind_key) for bind_key in db.engines}
                stack.enter_context(patch.dict(db.engines, engines))
            stack.callback(_call_in_app_context, app, db.drop_all)
        elif app_state and (scoped := app_state._scoped):
            scoped.remove()
            options = {"bind": create_test_engine(None), "binds": None}
            stack.enter_context(patch.dict(scoped.session_factory.kw, options))
            stack.callback(scoped.remove)
        if app_state:
            if isinstance(session := app_state.session, AsyncAppSession):
                stack.enter_context(_rebind_async_session(session, get_url(None)))
            _reset_app_state(app_state)
            stack.callback(_reset_app_state, app_state)
        if db is not None:
            _create_tables(app, db)
        yield app


@contextmanager
def _override_config_on_registration(get_url: Callable[[object], str]) -> Iterator[None]:
    try:
        from flask_sqlalchemy import SQLAlchemy
    except ModuleNotFoundError:
        yield
        return
    init_app = SQLAlchemy.init_app

    def init_app_for_test(db: SQLAlchemy, app: Flask) -> None:
        app.config.update(
            _TEST_CONFIG,
            SQLALCHEMY_DATABASE_URI=get_url(None),
            SQLALCHEMY_BINDS={key: get_url(key) for key in app.config.get("SQLALCHEMY_BINDS", ())},
            SQLALCHEMY_ENGINE_OPTIONS={},
        )
        init_app(db, app)

    with patch.object(SQLAlchemy, "init_app", init_app_for_test):
        yield


def _rebind_async_session(session: AsyncAppSession, test_url: str) -> AbstractContextManager[Any]:
    """Bind the app's `async_sessionmaker` to `test_url`, with its own driver if that fits."""
    from sqlalchemy.ext.asyncio import create_async_engine

    url = make_url(test_url)
    backend = url.get_backend_name()
    drivers = {engine.name: engine.driver for engine in session.async_engines}
    driver = drivers.get(backend) or _ASYNC_DRIVERS[backend]
    with require_packages(driver, "An async_session on the test database"):
        engine = create_async_engine(url.set(drivername=f"{backend}+{driver}"), poolclass=NullPool)
    return patch.dict(session._factory.kw, bind=engine, binds=None)


def _create_tables(app: Flask, db: Any) -> None:
    try:
        _call_in_app_context(app, db.create_all)
    except CompileError as error:
        raise ConfigurationError(
            f"The app's tables cannot be created in the test database: {error} "
            "Set TEST_DATABASE_URL to an empty database of the kind that the app uses."
        ) from error


def _call_in_app_context(app: Flask, function: Callable[[], object]) -> None:
    with app.app_context():
        function()


def _reset_app_state(app_state: AppState) -> None:
    app_state.close()
    vars(app_state).pop("session", None)  # It holds the engines.
