"""Sends one message over SMTP, and classifies failures as transient or permanent."""

import copy
import smtplib
import ssl
from collections import deque
from email.message import EmailMessage

from jobkit.mailer.addresses import format_addr_spec
from jobkit.mailer.errors import MailError, TransientMailError
from jobkit.mailer.folding import MailPolicy
from jobkit.mailer.settings import MailSettings
from jobkit.mailer.smtp_session import open_session

_PERMANENT_CODES = range(500, 600)
# RFC 5321 §4.5.3.1.10: after either, send the remaining recipients in another transaction.
_TOO_MANY_RECIPIENTS_CODES = (452, 552)
_WIRE_POLICY = MailPolicy(linesep="\r\n")


def send_message(
    message: EmailMessage, server: str, settings: MailSettings, delivered: list[str]
) -> dict[str, str]:
    """Send to the recipients that are not in `delivered`, and append each once it has the message.

    Return the server's reply for each recipient that was rejected while others were accepted.
    """
    [sender, *_] = _get_addresses(message, "Sender", "From")
    recipients = dict.fromkeys(_get_addresses(message, "To", "Cc", "Bcc"))
    for address in delivered:
        recipients.pop(address, None)
    pending, content, rejected = deque(recipients), _serialize(message), dict[str, str]()
    prefix = f"Cannot send mail through {server}:{settings.port}"
    try:
        with open_session(server, settings) as smtp:
            parameters = _negotiate_parameters(smtp, [sender, *pending], content)
            while pending:
                _check_reply(*smtp.docmd("MAIL", f"FROM:<{sender}>{parameters}"))
                if accepted := _add_recipients(smtp, pending, rejected):
                    _check_reply(*smtp.data(content))
                    delivered += accepted
    except OSError as error:  # Includes the errors of smtplib and ssl.
        error_class = TransientMailError if _is_transient_error(error) else MailError
        raise error_class(f"{prefix}: {error}") from error
    if not delivered:
        raise MailError(f"{prefix}: it rejected every recipient: {format_rejections(rejected)}")
    return rejected


def format_rejections(rejected: dict[str, str]) -> str:
    return ", ".join(f"{address} ({reply})" for address, reply in rejected.items())


def _get_addresses(message: EmailMessage, *names: str) -> list[str]:
    headers = (header for name in names for header in message.get_all(name, ()))
    return [format_addr_spec(address) for header in headers for address in header.addresses]


def _serialize(message: EmailMessage) -> bytes:
    without_bcc = copy.copy(message)
    del without_bcc["Bcc"], without_bcc["Resent-Bcc"]
    return without_bcc.as_bytes(policy=_WIRE_POLICY)


def _negotiate_parameters(smtp: smtplib.SMTP, addresses: list[str], content: bytes) -> str:
    parameters = f" SIZE={len(content)}" if smtp.has_extn("size") else ""
    if "".join(addresses).isascii() and content.partition(b"\r\n\r\n")[0].isascii():
        return parameters
    if not smtp.has_extn("smtputf8"):
        raise MailError("An address is not ASCII before its @, and the server lacks SMTPUTF8.")
    smtp.command_encoding = "utf-8"
    return f"{parameters} SMTPUTF8 BODY=8BITMIME"


def _add_recipients(smtp: smtplib.SMTP, pending: deque[str], rejected: dict[str, str]) -> list[str]:
    """Take recipients from `pending` until the transaction is full. Return the accepted ones."""
    accepted: list[str] = []
    while pending:
        code, reply = smtp.docmd("RCPT", f"TO:<{pending[0]}>")
        if code in _TOO_MANY_RECIPIENTS_CODES and accepted:
            break
        if code in _PERMANENT_CODES:
            rejected[pending.popleft()] = f"{code} {reply.decode(errors='replace')}"
        else:
            _check_reply(code, reply)  # One deferred recipient defers the whole transaction.
            accepted.append(pending.popleft())
    return accepted


def _check_reply(code: int, reply: bytes) -> None:
    if code not in (250, 251):
        raise smtplib.SMTPResponseException(code, reply)


def _is_transient_error(error: OSError) -> bool:
    match error:
        case smtplib.SMTPResponseException(smtp_code=code):
            return code not in _PERMANENT_CODES
        case smtplib.SMTPServerDisconnected() | ssl.SSLEOFError() | ssl.SSLZeroReturnError():
            return True
    return not isinstance(error, smtplib.SMTPException | ssl.SSLError)
