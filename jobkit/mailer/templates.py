"""Renders a message's text and HTML bodies from the app's own Jinja templates."""

from collections.abc import Sequence
from typing import Any

from flask import current_app, render_template
from jinja2 import TemplatesNotFound

from jobkit.mailer.errors import MailError


def render_bodies(names: Sequence[str], context: dict[str, Any]) -> tuple[str | None, str | None]:
    """Render each body from the first of `names` that has a template for it."""
    text = _render_first([f"{name}.txt" for name in names], context)
    html = _render_first([f"{name}.html" for name in names], context)
    if text is None and html is None:
        raise MailError(
            f"There is no template {names[0]}.txt or {names[0]}.html. "
            "Add one, or pass text= to mail()."
        )
    return text, html


def _render_first(paths: list[str], context: dict[str, Any]) -> str | None:
    try:  # Separate from rendering, so that a missing layout or include is still an error.
        template = current_app.jinja_env.select_template(paths)
    except TemplatesNotFound:
        return None
    return render_template(template, **context)
