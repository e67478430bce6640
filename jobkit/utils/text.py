"""Redaction and escaping of text that comes from jobs and users."""

import re
from collections.abc import Iterable

from jobkit.utils.redaction import Redactor, Secret

MAX_MESSAGE_LENGTH = 2_000

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def sanitize_text(
    text: str, limit: int = MAX_MESSAGE_LENGTH, secrets: Iterable[Secret] = ()
) -> str:
    """Mask secrets, truncate the middle to `limit`, and make the result storable."""
    return replace_unstorable_characters(Redactor(secrets).redact(text, limit))


def describe_driver_error(error: BaseException) -> str:
    """The first line of a database driver's message, masked, and with no final period."""
    first_line = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
    return sanitize_text(first_line, 500).rstrip(".")


def replace_unstorable_characters(text: str) -> str:
    """Replace NULs and lone surrogates, which database drivers reject."""
    return text.encode(errors="replace").decode().replace("\0", "\N{REPLACEMENT CHARACTER}")


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that `text` cannot inject a line or a terminal sequence."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
