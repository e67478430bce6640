"""The job that builds and sends a message."""

from email.message import EmailMessage
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from jobkit.core.app_state import get_app_state
from jobkit.core.execution.error_rules import rescue_from, retry_on
from jobkit.core.job import Job
from jobkit.mailer import transport
from jobkit.mailer.calls import Action
from jobkit.mailer.errors import MailError, RecipientsRejected, TransientMailError, UnknownMailer
from jobkit.mailer.smtp import format_rejections

if TYPE_CHECKING:
    from jobkit.mailer.base import Mailer

_DELIVERED_KEY = "delivered_recipients"

# Every mailer that has been imported, by its stored name.
mailers_by_name: WeakValueDictionary[str, type[Mailer]] = WeakValueDictionary()


@retry_on(TransientMailError, wait="polynomially_longer", attempts=14)  # About a day.
@retry_on(UnknownMailer, wait=60, attempts=60)  # In a rolling deploy, newer workers will know it.
class MailDeliveryJob(Job):
    """Its `args` name the mailer and its method. Its `kwargs` are that method's arguments."""

    def perform(self, mailer: str, action: str, /, **arguments: Any) -> None:
        get_app_state().registry.find_class(mailer)  # Imports it, if it is the app's own.
        cls = mailers_by_name.get(mailer)
        method = Action.find(cls, action) if cls else None
        if not (cls and method):
            raise UnknownMailer(
                f"There is no @email method {mailer}.{action}. "
                "If it is defined outside the app's package, add its package to JOBKIT_IMPORTS."
            )
        if (message := method.build(cls, arguments)) is not None:
            self._deliver_message(message)

    def _deliver_message(self, message: EmailMessage) -> None:
        delivered = list(self.metadata.get(_DELIVERED_KEY, ()))
        try:
            if rejected := transport.deliver_message(message, self.job_id, delivered):
                raise RecipientsRejected(
                    f"The other recipients got the mail, but not {format_rejections(rejected)}."
                )
        except MailError:
            if delivered:  # A retry skips the recipients of the completed SMTP transactions.
                self.metadata[_DELIVERED_KEY] = delivered
            raise

    @rescue_from(RecipientsRejected)
    def _finish_partial_delivery(self, error: RecipientsRejected) -> None:
        """The job finishes, and its record keeps the error."""
