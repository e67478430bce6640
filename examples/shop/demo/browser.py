"""A minimal HTTP client that submits the shop's forms."""

import secrets
from io import BytesIO
from typing import NamedTuple
from urllib.parse import urlencode, urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

from werkzeug.datastructures import FileStorage
from werkzeug.test import encode_multipart


class Page(NamedTuple):
    url: str
    text: str


class Browser:
    """Keeps cookies and follows redirects."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url
        self._opener = build_opener(HTTPCookieProcessor(), ProxyHandler({}))

    def get(self, path: str) -> Page:
        return self._open(path, None, {})

    def post(self, path: str, **form: object) -> Page:
        return self._open(path, urlencode({"form_token": secrets.token_hex()} | form).encode(), {})

    def upload(self, path: str, filename: str, text: str) -> Page:
        file = FileStorage(BytesIO(text.encode()), filename)
        boundary, body = encode_multipart({"form_token": secrets.token_hex(), "file": file})
        return self._open(path, body, {"Content-Type": f"multipart/form-data; boundary={boundary}"})

    def _open(self, path: str, body: bytes | None, headers: dict[str, str]) -> Page:
        request = Request(urljoin(self._base_url, path), body, headers)
        with self._opener.open(request, timeout=60) as response:
            return Page(response.url, response.read().decode())
