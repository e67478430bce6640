"""Opens an SMTP connection, encrypts it where possible, and logs in."""

import smtplib
import ssl
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from ipaddress import ip_address

from jobkit.errors import ConfigurationError
from jobkit.mailer.errors import MailError
from jobkit.mailer.settings import MailSettings


@contextmanager
def open_session(server: str, settings: MailSettings) -> Iterator[smtplib.SMTP]:
    context, port, timeout = _create_tls_context(settings), settings.port, settings.timeout
    with closing(
        smtplib.SMTP_SSL(server, port, timeout=timeout, context=context)
        if settings.use_ssl
        else smtplib.SMTP(server, port, timeout=timeout)
    ) as smtp:
        smtp.ehlo_or_helo_if_needed()
        if settings.use_tls or (smtp.has_extn("starttls") and not settings.use_ssl):
            smtp.starttls(context=context)
            smtp.ehlo_or_helo_if_needed()
        if settings.username:
            _log_in(smtp, settings.username, settings.password)
        yield smtp
        with suppress(OSError):  # The message was accepted; a retry would duplicate it.
            smtp.quit()


def _create_tls_context(settings: MailSettings) -> ssl.SSLContext:
    if not (settings.use_tls or settings.use_ssl or settings.username or settings.ca_file):
        # The alternative is plain text, which authenticates no server either (RFC 7435).
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
    try:
        return ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise ConfigurationError(f"MAIL_CA_FILE: cannot read {settings.ca_file}: {error}") from None


def _log_in(smtp: smtplib.SMTP, username: str, password: str) -> None:
    assert smtp.sock
    if not isinstance(smtp.sock, ssl.SSLSocket) and not is_loopback(smtp.sock.getpeername()[0]):
        raise MailError(
            "The mail server offers no STARTTLS, so MAIL_PASSWORD would be sent in plain text. "
            "Use its TLS port: 587, or 465 with MAIL_USE_SSL."
        )
    if (username + password).isascii():
        smtp.login(username, password)
        return
    # `smtplib` encodes credentials as ASCII, where RFC 4616 specifies UTF-8.
    mechanisms = smtp.esmtp_features.get("auth", "").upper().split()
    if "PLAIN" in mechanisms:
        mechanism, responses = "PLAIN", [f"\0{username}\0{password}"]
    elif "LOGIN" in mechanisms:
        mechanism, responses = "LOGIN", [username, password]
    else:
        raise MailError("Non-ASCII credentials need AUTH PLAIN or LOGIN, which the server lacks.")
    code, reply = smtp.docmd("AUTH", mechanism)
    while code == 334 and responses:
        code, reply = smtp.docmd(b64encode(responses.pop(0).encode()).decode())
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, reply)


def is_loopback(address: str) -> bool:
    return ip_address(address).is_loopback
