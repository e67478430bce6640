"""The owner's login, which guards the admin pages and the job dashboard."""

from hmac import compare_digest

from flask import Blueprint, current_app, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

blueprint = Blueprint("login", __name__)


def require_admin() -> Response | None:
    """Return a redirect to the login page, unless the owner is logged in."""
    return None if session.get("admin") else redirect(url_for("login.show_form"))


@blueprint.get("/login")
def show_form() -> str:
    return render_template("admin/login.html")


@blueprint.post("/login")
def log_in() -> ResponseReturnValue:
    password = str(current_app.config.get("ADMIN_PASSWORD", ""))
    if not (password and current_app.secret_key):
        error_message = "Nobody can log in until FLASK_ADMIN_PASSWORD and FLASK_SECRET_KEY are set."
    elif not compare_digest(request.form["password"].encode(), password.encode()):
        error_message = "That is not the password."
    else:
        session["admin"] = True
        return redirect(url_for("admin.show_overview"), 303)
    return render_template("admin/login.html", error_message=error_message), 403


@blueprint.post("/logout")
def log_out() -> Response:
    if session:
        session.clear()
    return redirect(url_for("store.list_products"), 303)
