"""A real SMTP server on loopback that records the messages it receives."""

from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from tests.support.service import find_free_port


class MailServer:
    """A context manager. `options` go to aiosmtpd. It can be entered again, on the same port."""

    def __init__(self, **options):
        self.port, self._options = find_free_port(), options
        self.config = {"MAIL_SERVER": "127.0.0.1", "MAIL_PORT": self.port}
        #: The accepted envelopes, and every message sent with DATA, accepted or not.
        self.envelopes, self.attempted_messages = [], []
        #: One-time replies that replace "250 OK", keyed by recipient, "DATA" or "QUIT".
        self.replies = {}

    def __enter__(self):
        self._controller = Controller(
            self, "127.0.0.1", self.port, server_hostname="test", ready_timeout=30, **self._options
        )
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    @property
    def messages(self):
        return [_parse_message(envelope) for envelope in self.envelopes]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.replies:
            envelope.rcpt_tos.append(address)
        return self.replies.pop(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.attempted_messages.append(_parse_message(envelope))
        if "DATA" not in self.replies:
            self.envelopes.append(envelope)
        return self.replies.pop("DATA", "250 OK")

    async def handle_QUIT(self, server, session, envelope):
        if self.replies.pop("QUIT", None):
            server.transport.abort()
        return "221 Bye"


def _parse_message(envelope):
    return message_from_bytes(envelope.content, policy=policy.default)
