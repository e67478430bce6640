"""Validates the text of a message. Each function also accepts a lazy translation."""

import re

from jobkit.mailer.errors import MailError

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def require_unicode(label: str, value: object) -> str:
    text = str(value)
    if surrogate := _SURROGATE.search(text):
        raise MailError(f"{label} has the lone surrogate {surrogate[0]!r}, which UTF-8 lacks.")
    return text


def require_single_line(label: str, value: object) -> str:
    text = require_unicode(label, value)
    if "".join(text.splitlines()) != text:
        raise MailError(f"{label} must not contain a line break, but is {text!r:.300}.")
    if control := _CONTROL_CHARACTER.search(text):
        raise MailError(f"{label} must not contain the control character {control[0]!r}.")
    return text
