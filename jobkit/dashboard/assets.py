"""The style sheets, the script and the icon. Their URLs contain a content hash."""

import hashlib
from functools import cache
from importlib.resources import files

from flask import abort, url_for
from werkzeug import Response

_MIME_TYPES = {
    "base.css": "text/css",
    "components.css": "text/css",
    "dashboard.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


def serve_asset(name: str) -> Response:
    if name not in _MIME_TYPES:
        abort(404)
    headers = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(_read_asset(name), mimetype=_MIME_TYPES[name], headers=headers)


def build_asset_url(name: str) -> str:
    return url_for(".serve_asset", name=name, v=hashlib.sha256(_read_asset(name)).hexdigest()[:10])


@cache
def _read_asset(name: str) -> bytes:
    return files(__package__).joinpath("static", name).read_bytes()
