"""Mail that is built and sent by a job.

    class OrderMailer(Mailer):
        @email
        def confirmation(self, order: Order) -> EmailMessage:
            return self.mail(to=order.email, subject="Your order", order=order)

    OrderMailer.confirmation(order).deliver_later()

Only the call is stored. The method runs on the worker, where there is no request.
"""

from jobkit.mailer.base import Mailer
from jobkit.mailer.calls import MailCall, email
from jobkit.mailer.errors import MailError, RecipientsRejected, TransientMailError, UnknownMailer
from jobkit.mailer.job import MailDeliveryJob
from jobkit.mailer.message import Attachment

__all__ = [
    "Attachment",
    "MailCall",
    "MailDeliveryJob",
    "MailError",
    "Mailer",
    "RecipientsRejected",
    "TransientMailError",
    "UnknownMailer",
    "email",
]
