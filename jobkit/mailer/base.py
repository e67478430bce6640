"""The `Mailer` base class."""

from collections.abc import Iterable, Mapping
from email.message import EmailMessage
from typing import Any, ClassVar

from flask import current_app

from jobkit.mailer import templates
from jobkit.mailer.addresses import Addresses
from jobkit.mailer.job import MailDeliveryJob, mailers_by_name
from jobkit.mailer.message import Attachment, compose_message
from jobkit.mailer.settings import MailSettings
from jobkit.utils.class_names import get_dotted_name, get_template_directory


class Mailer:
    """Subclass it, and mark each method that builds a message with `@email`."""

    #: The From address, instead of `MAIL_DEFAULT_SENDER`.
    sender: ClassVar[Addresses | None] = None
    #: The job that `deliver_later` enqueues. Subclass it to change the queue, retries or rate.
    delivery_job: ClassVar[type[MailDeliveryJob]] = MailDeliveryJob

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        mailers_by_name[get_dotted_name(cls)] = cls

    def __init__(self, action: str) -> None:
        #: The name of the `@email` method that is running.
        self.action = action

    def mail(
        self,
        /,
        *,
        subject: str,
        to: Addresses = (),
        cc: Addresses = (),
        bcc: Addresses = (),
        reply_to: Addresses = (),
        sender: Addresses | None = None,
        headers: Mapping[str, str] | None = None,
        attachments: Iterable[Attachment] = (),
        template: str | None = None,
        text: str | None = None,
        html: str | None = None,
        **context: Any,
    ) -> EmailMessage:
        """Build a message. Its templates get `subject` and all further keyword arguments.

        They are `<mailer_name>/<method>.txt` and `.html`, and one of the two is enough. `template`
        overrides the path, without extension. With `text` or `html`, no template is used.
        """
        if text is None and html is None:
            names = [template] if template else self._get_template_names()
            text, html = templates.render_bodies(names, {"subject": subject, **context})
        sender = sender or self.sender or MailSettings.read(current_app.config).default_sender
        return compose_message(
            {"From": sender or (), "To": to, "Cc": cc, "Bcc": bcc, "Reply-To": reply_to},
            {"Subject": subject, **(headers or {})},
            text,
            html,
            attachments,
        )

    def _get_template_names(self) -> list[str]:
        """An inherited method may use the templates of the class that defines it."""
        classes = [cls for cls in type(self).__mro__ if hasattr(cls, self.action)]
        return [f"{get_template_directory(cls.__name__)}/{self.action}" for cls in classes]
