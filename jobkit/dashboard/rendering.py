"""Render templates in a separate Jinja environment, so that escaping is always on."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from flask import current_app, request, url_for
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from werkzeug import Response

from jobkit.admin import formatting, queries
from jobkit.arguments.masking import format_stored_value
from jobkit.core.app_state import get_app_state
from jobkit.dashboard import redirects
from jobkit.dashboard.assets import build_asset_url
from jobkit.utils.text import escape_control_characters

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass
class DashboardError(Exception):
    """A rejected request, with the text of its error page."""

    status: int
    title: str
    reason: str


def render(template: str, **context: Any) -> Response:
    app_state = get_app_state()
    common_context = {
        "now": app_state.now(),
        "zone": app_state.settings.timezone,
        "env": app_state.settings.env,
        "failed": queries.count_failed_jobs(app_state),
    }
    return _build_response(template, 200, common_context | context)


def render_error_page(status: int, title: str, reason: str) -> Response:
    """Read neither the store nor the settings, since either may have caused the error."""
    context = {
        "title": title,
        "reason": reason,
        "is_transient": status >= 500,
        "env": None,
        "failed": 0,
    }
    return _build_response("error.html", status, context)


def _build_response(template: str, status: int, context: dict[str, Any]) -> Response:
    page = (
        _get_environment().get_template(template).render(context, app_name=get_app_state().app.name)
    )
    return Response(page, status, _HEADERS, mimetype="text/html")


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_escape_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "request": request,
        "Progress": queries.Progress,
        "url_for": url_for,
        "build_asset_url": build_asset_url,
        "csrf_field": _render_csrf_field,
        "get_page_path": redirects.get_page_path,
        "get_notice": redirects.get_notice,
    }
    formatters = (
        "get_short_name",
        "format_capped_count",
        "format_count",
        "format_progress",
        "format_relative_time",
        "format_duration",
        "format_timestamp",
    )
    environment.filters |= {name: getattr(formatting, name) for name in formatters}
    environment.filters |= {"format_stored_value": format_stored_value, "number": "{:,}".format}
    return environment


def _escape_value(value: object) -> object:
    """Escape control characters and direction marks, which HTML escaping leaves unchanged."""
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return escape_control_characters(str(value)) if is_plain_text else value


def _render_csrf_field() -> Markup:
    """The dashboard needs no token, but an app-wide Flask-WTF `CSRFProtect` asks for one."""
    token: Any = current_app.jinja_env.globals.get("csrf_token")
    if "csrf" not in current_app.extensions or token is None:
        return Markup()
    name = current_app.config.get("WTF_CSRF_FIELD_NAME", "csrf_token")
    return Markup('<input type="hidden" name="{}" value="{}">').format(name, token())
