"""The dashboard as a separate app for `jobkit dashboard`, without the user's routes."""

import hmac
import re
from functools import partial

from flask import Flask, after_this_request, request
from werkzeug import Response

from jobkit.admin.queries import count_failed_jobs
from jobkit.core.app_state import AppState
from jobkit.dashboard.blueprint import dashboard

ADDRESS = "127.0.0.1"
_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\])(?::(\d+))?", re.IGNORECASE)


def create_standalone_app(app_state: AppState, token: str) -> Flask:
    count_failed_jobs(app_state)  # Report a configuration error at startup.
    app = Flask(__name__, static_folder=None)
    app.debug = False
    app.extensions["jobkit"] = app_state
    app.register_blueprint(dashboard(authorize=partial(_check_token, token)))
    return app


def _check_token(token: str) -> bool | Response:
    """Accept the token from the URL, and from then on from a cookie."""
    # Other Host headers are rejected, to prevent DNS rebinding.
    if (host := _LOOPBACK.fullmatch(request.headers.get("Host", ""))) is None:
        return False
    cookie_name = f"jobkit_token_{host[1] or 80}"  # Ports share their cookies.
    actual = request.args.get("token") or request.cookies.get(cookie_name, "")
    if not hmac.compare_digest(actual.encode(errors="replace"), token.encode()):
        message = "Open the URL that `jobkit dashboard` printed. It contains the access token.\n"
        return Response(message, 403, mimetype="text/plain")

    @after_this_request
    def set_cookie(response: Response) -> Response:
        response.set_cookie(cookie_name, token, httponly=True, samesite="Lax")
        return response

    return True
