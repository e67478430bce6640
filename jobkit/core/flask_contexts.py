"""The built-in contexts: Flask-Babel's locale and time zone, and the request's base URL."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timezone, tzinfo
from typing import Any
from urllib.parse import urlsplit

from flask import current_app, has_app_context, has_request_context, request
from flask.globals import app_ctx
from werkzeug.exceptions import SecurityError
from werkzeug.sansio.utils import host_is_trusted

from jobkit.utils.logging import logger

_job_base_url: ContextVar[str | None] = ContextVar("job_base_url", default=None)
_has_job_locale = ContextVar("has_job_locale", default=False)
_selector_results: ContextVar[dict[str, Any] | None] = ContextVar("selector_results", default=None)


def capture_base_url() -> str | None:
    """Without `TRUSTED_HOSTS` the client chooses the host, so it must not reach a link."""
    if not has_request_context():
        return _job_base_url.get()
    if current_app.config["SERVER_NAME"] or not current_app.config["TRUSTED_HOSTS"]:
        return None
    try:
        return f"{request.scheme}://{request.host}/{request.script_root.strip('/')}"
    except SecurityError:  # The error handler of a rejected request may enqueue.
        return None


@contextmanager
def restore_base_url(base_url: str) -> Iterator[None]:
    config, url = current_app.config, urlsplit(base_url)
    # The host is checked again because the job may come from another service.
    if config["SERVER_NAME"] or not host_is_trusted(url.netloc, config["TRUSTED_HOSTS"]):
        yield
        return
    previous_adapter = app_ctx.url_adapter
    app_ctx.url_adapter = current_app.url_map.bind(url.netloc, url.path, url_scheme=url.scheme)
    try:
        with _job_base_url.set(base_url):
            yield
    finally:
        app_ctx.url_adapter = previous_adapter


def capture_babel() -> dict[str, Any] | None:
    if not (has_app_context() and _uses_flask_babel()):
        return None
    from flask_babel import get_babel, get_locale, get_timezone

    values = {
        "locale": _call_selector(lambda: str(get_locale())),
        "timezone": _call_selector(lambda: _to_storable_zone(get_timezone())),
    }
    if not (has_request_context() or _has_job_locale.get()):
        # No user chose these defaults, so the job's own selectors remain free to choose.
        config = get_babel()
        defaults = str(config.default_locale), config.default_timezone
        values = {name: value for name, value in values.items() if value not in defaults}
    return {name: value for name, value in values.items() if value} or None


@contextmanager
def restore_babel(values: dict[str, Any]) -> Iterator[None]:
    """Fill Flask-Babel's cache as a request does. `force_locale` and `refresh` still apply."""
    if _uses_flask_babel():
        from flask_babel import get_babel, get_locale, get_timezone, refresh

        config = get_babel()
        if not isinstance(config.locale_selector, _Selector):
            config.locale_selector = _Selector("locale", config.locale_selector)
        if not isinstance(config.timezone_selector, _Selector):
            config.timezone_selector = _Selector("timezone", config.timezone_selector)
        refresh()
        with _selector_results.set(values):
            if "locale" in values:
                get_locale()
            if "timezone" in values:
                get_timezone()
    with _has_job_locale.set(True):
        yield


@dataclass(frozen=True)
class _Selector:
    """Wraps the app's selector: Flask-Babel has no other public way to set the time zone."""

    name: str
    app_selector: Callable[[], Any] | None

    def __call__(self) -> Any:
        if results := _selector_results.get():
            return results[self.name]
        return self.app_selector() if self.app_selector else None


def _uses_flask_babel() -> bool:
    # Forks of Flask-Babel use the same extension name.
    return type(current_app.extensions.get("babel")).__module__ == "flask_babel"


def _call_selector(get_value: Callable[[], object]) -> object:
    try:
        return get_value()
    except Exception as error:  # It may need a request or a user, and an enqueue needs neither.
        logger.debug("A Flask-Babel selector raised %r, so its value is not stored.", error)
        return None


def _to_storable_zone(zone: tzinfo) -> str | timezone | None:
    """Return the IANA name of a zoneinfo or pytz zone, or else the current offset."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    offset = datetime.now(zone).utcoffset()
    return None if offset is None else timezone(offset)
