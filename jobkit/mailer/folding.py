"""Writes address and text headers.

The standard library's folding turns a long URL into encoded words, and can drop the quotes or the
spaces of a long display name.
"""

import re
from email.charset import Charset
from email.headerregistry import Address, AddressHeader, ReferencesHeader, UnstructuredHeader
from email.policy import EmailPolicy
from itertools import chain, groupby, repeat
from typing import Any, override

from jobkit.mailer.addresses import format_addr_spec, quote_string
from jobkit.mailer.errors import MailError

_LINE_LENGTH = 76  # The limit for a line with encoded words, by RFC 2047.
_MAX_LINE_LENGTH = 998
# These contain URLs or message ids, in which encoded words are not allowed.
_ASCII_ONLY_HEADER = re.compile(r"list-(?!id$).*|references|in-reply-to", re.IGNORECASE)
# The standard library treats these as free text, but only the name before `<id>` may be encoded.
_NAME_AND_ID_HEADERS = ("list-id", "disposition-notification-to")
_NAME_AND_ID = re.compile(r"(?=.*[^\0-~])(?P<name>[^<>]+) (?P<id><[!-~]+>)")
_ATOM = re.compile(r"[A-Za-z0-9-]{1,60}")
_UTF8 = Charset("utf-8")


class MailPolicy(EmailPolicy):
    @override
    def fold(self, name: str, value: Any) -> str:
        if isinstance(value, AddressHeader) and all(g.display_name is None for g in value.groups):
            tokens = _tokenize_addresses(name, value.addresses)
        elif isinstance(value, UnstructuredHeader | ReferencesHeader):
            tokens = _tokenize_text(name, str(value))
        else:
            return str(super().fold(name, value))
        lines = [f"{name}:{''.join(tokens[:1])}"]
        for token in tokens[1:]:
            if len(lines[-1]) + len(token) > _LINE_LENGTH:
                lines.append("")
            lines[-1] += token
        if any(len(line.encode()) > _MAX_LINE_LENGTH for line in lines):
            raise MailError(f"{name} has more than {_MAX_LINE_LENGTH} characters with no space.")
        return self.linesep.join([*lines, ""])

    @override
    def fold_binary(self, name: str, value: Any) -> bytes:
        return self.fold(name, value).encode(errors="surrogateescape")


def _tokenize_addresses(name: str, addresses: tuple[Address, ...]) -> list[str]:
    """Each token starts with whitespace, before which its line may be folded."""
    tokens: list[str] = []
    for address in addresses:
        if tokens:
            tokens[-1] += ","
        display_name, addr_spec = address.display_name, format_addr_spec(address)
        if not display_name:
            tokens.append(f" {addr_spec}")
        elif _is_plain_ascii(display_name) and len(display_name) < _MAX_LINE_LENGTH // 3:
            tokens += [f" {quote_string(display_name)}", f" <{addr_spec}>"]
        else:
            tokens += [*_encode_phrase(name, display_name), f" <{addr_spec}>"]
    return tokens


def _encode_phrase(name: str, text: str) -> list[str]:
    """Encode as little as possible: some parsers add a space between two encoded words."""
    words = text.split(" ")
    if not all(words):
        return _encode_words(name, text)
    tokens: list[str] = []
    for is_atom, group in groupby(words, lambda word: bool(_ATOM.fullmatch(word))):
        run = " ".join(group)
        tokens += _split_words(run) if is_atom else _encode_words(name, run)
    return tokens


def _tokenize_text(name: str, text: str) -> list[str]:
    if _ASCII_ONLY_HEADER.fullmatch(name):
        if not text.isascii():
            raise MailError(f"{name} must be ASCII. Percent-encode its URLs.")
        return _split_words(text)
    if name.lower() in _NAME_AND_ID_HEADERS and (match := _NAME_AND_ID.fullmatch(text)):
        return [*_encode_phrase(name, match["name"].strip('"')), f" {match['id']}"]
    if not _is_plain_ascii(text) or text != text.strip():
        return _encode_words(name, text)
    words = _split_words(text)
    is_too_long = any(len(f"{name}:{word}") > _MAX_LINE_LENGTH for word in words)
    return _encode_words(name, text) if is_too_long else words


def _split_words(text: str) -> list[str]:
    return re.findall(r"\s+\S+", f" {text.strip()}")


def _is_plain_ascii(text: str) -> bool:
    return text.isascii() and "=?" not in text


def _encode_words(name: str, text: str) -> list[str]:
    lengths = chain([max(_LINE_LENGTH - len(name) - 2, 30)], repeat(_LINE_LENGTH - 1))
    return [f" {word}" for word in _UTF8.header_encode_lines(text, lengths) if word]
