"""Routes a message to the test outbox, an SMTP server or a file."""

from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path

from jobkit import signals
from jobkit.core.app_state import get_app_state
from jobkit.errors import ConfigurationError
from jobkit.mailer import smtp
from jobkit.mailer.settings import MailSettings


def deliver_message(
    message: EmailMessage, delivery_id: str, delivered: list[str]
) -> dict[str, str]:
    """`delivery_id` determines the Message-ID, by which a receiver can detect a duplicate.

    `delivered` and the result are those of `smtp.send_message`.
    """
    app_state = get_app_state()
    app, settings = app_state.app, MailSettings.read(app_state.app.config)
    _add_delivery_headers(message, delivery_id)
    rejected: dict[str, str] = {}
    if app_state.outbox is not None:
        app_state.outbox.append(message)
        destination = "the outbox"
    elif settings.suppress_send or (not settings.server and (app.debug or app.testing)):
        destination = _write_file(message, Path(app.instance_path, "mail", f"{delivery_id}.eml"))
    elif not settings.server:
        raise ConfigurationError(
            "There is no server to send mail through. Set MAIL_SERVER, "
            "or run in debug to have mail written under instance/mail/."
        )
    elif "From" not in message:
        raise ConfigurationError("The mail has no sender. Set MAIL_DEFAULT_SENDER.")
    else:
        rejected = smtp.send_message(message, settings.server, settings, delivered)
        destination = f"{settings.server}:{settings.port}"
    signals.mail_delivered.emit(
        app, message=message, destination=destination, refused=list(rejected)
    )
    return rejected


def _add_delivery_headers(message: EmailMessage, delivery_id: str) -> None:
    if "Date" not in message:
        message["Date"] = formatdate(usegmt=True)
    if "Message-ID" not in message:
        # Not the hostname, which would differ when another worker runs the retry.
        domain = message["From"].addresses[0].domain if "From" in message else "localhost"
        message["Message-ID"] = f"<{delivery_id}@{domain}>"


def _write_file(message: EmailMessage, path: Path) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(message.as_bytes())
    return str(path)
