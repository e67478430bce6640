"""Validates mailboxes, and converts their domains to ASCII."""

import re
from collections.abc import Iterable
from email import policy
from email.errors import InvalidHeaderDefect
from email.headerregistry import Address

import idna

from jobkit.mailer.errors import MailError
from jobkit.mailer.text import require_single_line

#: One mailbox or several. For a name from a user, take `Address(name, addr_spec=...)`.
type Addresses = str | Address | Iterable[str | Address]

_ATOM = r"[\w!#$%&'*+/=?^`{|}~\-\x80-\U0010ffff]+"
_DOT_ATOM = re.compile(rf"{_ATOM}(?:\.{_ATOM})*")
_ASCII_DOMAIN = re.compile(r"[\w-]{1,63}(?:\.[\w-]{1,63})*|\[(?:IPv6:)?[\da-fA-F.:]+\]")
_MAX_ADDRESS_BYTES = 254  # RFC 5321 §4.5.3.1.3.


def parse_mailboxes(header: str, addresses: Addresses) -> list[Address]:
    # A lazy translation is iterable, but is one string.
    if isinstance(addresses, Address) or hasattr(addresses, "encode"):
        return [_parse_mailbox(header, addresses)]
    return [_parse_mailbox(header, address) for address in addresses]


def format_addr_spec(address: Address) -> str:
    """Return `local@domain` as SMTP takes it. An ASCII domain needs no SMTPUTF8 from the server."""
    username = address.username
    if not _DOT_ATOM.fullmatch(username):
        username = quote_string(username)
    return f"{username}@{_encode_domain(address.domain)}"


def quote_string(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _parse_mailbox(header: str, value: object) -> Address:
    text = require_single_line(header, value)
    address = value if isinstance(value, Address) else _parse_string(text)
    if not (address and address.username and address.domain) or "=?" in address.addr_spec:
        raise MailError(f"{header} has {text!r:.300}, which is not one email address.")
    if len(format_addr_spec(address).encode()) > _MAX_ADDRESS_BYTES:
        raise MailError(f"{header} has an address of more than {_MAX_ADDRESS_BYTES} bytes.")
    name = require_single_line(header, address.display_name)
    return Address(name, address.username, _encode_domain(address.domain))


def _parse_string(text: str) -> Address | None:
    """Parse exactly one mailbox, so that a comma in user input cannot add a recipient."""
    try:
        header = policy.default.header_factory("To", text)
        [address] = header.addresses
    except Exception:  # On malformed input, the parser raises several unrelated errors.
        return None
    is_malformed = any(isinstance(defect, InvalidHeaderDefect) for defect in header.defects)
    # The parser drops whitespace and comments inside an address, which makes it another address.
    return None if is_malformed or address.addr_spec not in text else address


def _encode_domain(domain: str) -> str:
    if domain.isascii():
        if not _ASCII_DOMAIN.fullmatch(domain):
            raise MailError(f"{domain!r:.300} is not a domain, so this is not one email address.")
        return domain
    try:  # The standard library's codec implements IDNA 2003, which maps ß to ss.
        return idna.encode(domain, uts46=True).decode()
    except UnicodeError as error:
        raise MailError(f"{domain!r:.300} is not a valid domain: {error}") from None
