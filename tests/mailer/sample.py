from jobkit import JobKit
from jobkit.mailer import Mailer, email

kit = JobKit()


class MessageMailer(Mailer):
    sender = "shop@example.com"

    @email
    def notify(self, **options):
        return self.mail(**{"to": "ada@example.com", "subject": "Hi", "text": "Hi"} | options)
