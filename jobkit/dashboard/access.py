"""Authorization and cross-site request protection."""

import hashlib
import hmac
from collections.abc import Callable

from flask import abort, current_app, request
from werkzeug import Response

from jobkit.errors import ConfigurationError

type Authorize = Callable[[], object]

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


def basic_auth(username: str, password: str) -> Authorize:
    """An `authorize` that has the browser ask for this name and password. Use it over HTTPS."""
    if not all(isinstance(part, str) and part for part in (username, password)):
        raise ConfigurationError("basic_auth needs a username and a password, neither empty.")
    expected = _compute_digest(username) + _compute_digest(password)

    def authorize() -> bool | Response:
        credentials = request.authorization
        if credentials and credentials.type == "basic":
            actual = _compute_digest(credentials.username or "") + _compute_digest(
                credentials.password or ""
            )
            if hmac.compare_digest(actual, expected):
                return True
        challenge = {"WWW-Authenticate": 'Basic realm="Jobs", charset="UTF-8"'}
        return Response("Sign in to see the jobs.", 401, challenge)

    return authorize


def check_access(authorize: Authorize) -> Response | None:
    """Only True admits: a redirect to a login page is truthy too."""
    result = current_app.ensure_sync(authorize)()
    if isinstance(result, Response):
        return result
    if result is not True:
        abort(403)
    if request.method not in _SAFE_METHODS and _is_cross_site():
        abort(403, "The dashboard takes changes only from its own pages.")
    return None


def _is_cross_site() -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    # Browsers omit that header over plain HTTP. Only non-browser clients omit Origin too.
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2].lower() != request.host.lower()


def _compute_digest(text: str) -> bytes:
    """Digests have a fixed length, so comparison time does not reveal the length of `text`."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
