from email.message import EmailMessage

from flask import current_app

from jobkit.mailer import Mailer, email


class OwnerMailer(Mailer):
    """Reports to the shop's owner."""

    @email
    def announcement_report(self, name: str, delivered: int, total: int) -> EmailMessage:
        return self.mail(
            to=current_app.config["OWNER_EMAIL"],
            subject=f"Announcement report: {name}",
            text=f"{delivered} of {total} customers were mailed.",
        )
