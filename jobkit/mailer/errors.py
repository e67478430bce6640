"""The mailer's exceptions."""

from jobkit.errors import JobKitError


class MailError(JobKitError):
    """A message is malformed, a certificate is invalid, or the rejection is permanent."""


class TransientMailError(MailError):
    """The server is unreachable, or replied with a temporary (4xx) error."""


class RecipientsRejected(MailError):
    """Recorded on a finished job whose message the server accepted for only some recipients."""


class UnknownMailer(MailError):
    """No `@email` method matches the stored names."""
