"""Composes a message that carries each value as it was given, or raises `MailError`."""

import mimetypes
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from email.headerregistry import AddressHeader, UnstructuredHeader
from email.message import EmailMessage

from jobkit.mailer.addresses import Addresses, parse_mailboxes
from jobkit.mailer.errors import MailError
from jobkit.mailer.folding import MailPolicy
from jobkit.mailer.text import require_single_line, require_unicode

_POLICY = MailPolicy()
_HEADER_NAME = re.compile(r"[!-9;-~]+")
_CONTENT_TYPE = re.compile(r"([\w.+-]+)/([\w.+-]+(?: *;.*)?)", re.ASCII)
_SEVEN_BIT_LINE = re.compile(r"[\t -~]{0,78}")


@dataclass(frozen=True)
class Attachment:
    """A file in a message. `content_type` defaults to a guess from `filename`."""

    filename: str
    content: bytes | str
    content_type: str | None = None

    def add_to(self, message: EmailMessage) -> None:
        """Attach the file to `message`."""
        filename, content = require_single_line("filename", self.filename), self.content
        maintype, subtype = self._choose_content_type(filename)
        params = None
        if not isinstance(content, bytes | bytearray | memoryview):
            if not hasattr(content, "encode"):
                raise TypeError(f"content must be bytes or str, not {type(content).__name__}.")
            content, params = require_unicode("content", content).encode(), {"charset": "utf-8"}
        message.add_attachment(
            content, maintype=maintype, subtype=subtype, filename=filename, params=params
        )
        *_, part = message.iter_parts()
        if part["Content-Disposition"].params.get("filename", "") != filename:
            raise MailError(f"The filename {filename!r:.300} would be read as an encoded word.")

    def _choose_content_type(self, filename: str) -> tuple[str, str]:
        guess, compression = mimetypes.guess_file_type(filename)
        text = self.content_type or (not compression and guess) or "application/octet-stream"
        match = _CONTENT_TYPE.fullmatch(require_single_line("content_type", text))
        if match is None:
            raise MailError(f"content_type must be a MIME type, as text/csv is; got {text!r:.300}.")
        if match[1].lower() in ("message", "multipart"):  # RFC 2046 forbids base64 for these.
            return "application", "octet-stream"
        return match[1], match[2]


def compose_message(
    addresses: Mapping[str, Addresses],
    headers: Mapping[str, str],
    text: str | None,
    html: str | None,
    attachments: Iterable[Attachment],
) -> EmailMessage:
    """Build a message with at least one recipient. Date and Message-ID are added on delivery."""
    message = EmailMessage(_POLICY)
    for name, value in addresses.items():
        if mailboxes := parse_mailboxes(name, value):
            message[name] = mailboxes
    if not any(name in message for name in ("To", "Cc", "Bcc")):
        raise MailError("The message has no recipient. Pass to=, cc= or bcc= to mail().")
    if text is not None:
        _add_body(message, "plain", require_unicode("text", text))
    if html is not None:
        _add_body(message, "html", require_unicode("html", html))
    for attachment in attachments:
        attachment.add_to(message)
    for name, value in headers.items():  # After the body, which replaces each Content- header.
        _add_header(message, name, require_single_line(name, value))
    return message


def _add_body(message: EmailMessage, subtype: str, body: str) -> None:
    """A 7-bit encoding passes through every relay unchanged."""
    is_seven_bit = all(map(_SEVEN_BIT_LINE.fullmatch, body.split("\n")))
    add = message.add_alternative if "Content-Type" in message else message.set_content
    add(body, subtype=subtype, cte="7bit" if is_seven_bit else "quoted-printable")


def _add_header(message: EmailMessage, name: str, value: str) -> None:
    if not _HEADER_NAME.fullmatch(name):
        raise MailError(f"The header name {name!r:.300} must be ASCII, with no space or colon.")
    if name in message:
        raise MailError(f"The message already has a {name} header. Remove it from headers=.")
    header = _POLICY.header_factory(name, value)
    require_single_line(name, header)  # An encoded word can contain a line break.
    if isinstance(header, AddressHeader):
        header = _POLICY.header_factory(name, parse_mailboxes(name, header.addresses or value))
    elif isinstance(header, UnstructuredHeader) and str(header) != value:
        raise MailError(f"{name} contains an RFC 2047 encoded word. Pass the decoded text.")
    _POLICY.fold(name, header)  # Reports a header that cannot be written before any delivery.
    message[name] = header
