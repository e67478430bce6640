"""Mail delivery to a real SMTP server."""

import socket
import ssl
from email.headerregistry import Address

import pytest
import trustme
from aiosmtpd.smtp import AuthResult
from hypothesis import given, settings
from hypothesis import strategies as st

from jobkit.mailer import Attachment, MailError, TransientMailError, smtp_session
from tests.mailer.sample import MessageMailer, kit
from tests.support.smtp import MailServer
from tests.support.waiting import wait_until

CA = trustme.CA()


@pytest.fixture
def run_due(app):
    """Each call adds an hour and runs the due jobs. `job_queue` would intercept their mail."""
    app_state = app.extensions["jobkit"]

    def run():
        app_state.clock_offset += 3600
        return [outcome.kind for _, outcome in app_state.adapter.perform_due()]

    return run


def create_tls_server(key, name="127.0.0.1", issuer=CA, **options):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    issuer.issue_cert(name).configure_cert(context)
    server = MailServer(
        **{"tls_context" if key == "MAIL_USE_TLS" else "ssl_context": context}, **options
    )
    server.config[key] = True
    return server


@pytest.fixture
def trust_ca(app):
    with CA.cert_pem.tempfile() as path:
        app.config["MAIL_CA_FILE"] = path
        yield


def test_unicode_html_and_attachments_are_delivered_intact(server, run_due):
    MessageMailer.notify(
        subject="Grüße 🎁 " * 12 + "!",
        text="Größe: 大\n.\nend",
        html="<p>Größe: 大</p>",
        bcc=["audit@example.com"],
        to="Zoë <zoe@bücher.example>",
        attachments=[Attachment("Größe.pdf", bytes(range(256))), Attachment("a.csv", "é,ü\n")],
    ).deliver_later()

    assert run_due() == ["finished"]

    [message], [envelope] = server.messages, server.envelopes
    assert envelope.content.isascii()
    assert envelope.rcpt_tos == ["zoe@xn--bcher-kva.example", "audit@example.com"]
    assert message["To"].addresses[0].display_name == "Zoë"
    assert message["Subject"] == "Grüße 🎁 " * 12 + "!"
    assert "Bcc" not in message
    assert message["Date"].datetime.tzinfo
    assert message.get_body(["plain"]).get_content().splitlines() == ["Größe: 大", ".", "end"]
    assert message.get_body(["html"]).get_content().strip() == "<p>Größe: 大</p>"
    assert [
        (part.get_filename(), part.get_content_type(), part.get_content())
        for part in message.iter_attachments()
    ] == [("Größe.pdf", "application/pdf", bytes(range(256))), ("a.csv", "text/csv", "é,ü\n")]


@pytest.mark.parametrize(
    "name", ["eve@example.com, Ada", 'Zoë" <eve@example.com>, "' * 4, "eve@example.com, A " * 9]
)
def test_name_cannot_add_a_recipient(server, name):
    MessageMailer.notify(to=Address(name, addr_spec="ada@example.com")).deliver_now()

    assert server.envelopes[0].rcpt_tos == ["ada@example.com"]
    assert [to.addr_spec for to in server.messages[0]["To"].addresses] == ["ada@example.com"]


def test_mail_is_delivered_once_after_server_outage(app, run_due):
    server = MailServer()
    app.config.update(server.config)
    MessageMailer.notify().deliver_later()
    assert run_due() + run_due() == ["retry", "retry"]

    with server:
        assert run_due() + run_due() == ["finished"]

    assert len(server.messages) == 1


def test_retry_has_the_same_message_id(server, run_due):
    server.replies["DATA"] = "451 Try later"
    MessageMailer.notify().deliver_later()

    assert run_due() + run_due() == ["retry", "finished"]

    first, second = server.attempted_messages
    assert first["Message-ID"] == second["Message-ID"] is not None


@pytest.mark.parametrize("stage", ["ada@example.com", "DATA"])
def test_permanent_rejection_fails_the_job(server, run_due, stage):
    server.replies[stage] = "550 Never"
    job = MessageMailer.notify().deliver_later()

    assert run_due() == ["failed"]
    assert "Never" in kit.find(job.job_id).errors[0].message


def test_temporary_recipient_rejection_causes_no_duplicate(server, run_due):
    server.replies["bob@example.com"] = "450 Greylisted"
    MessageMailer.notify(cc="bob@example.com").deliver_later()

    assert run_due() + run_due() == ["retry", "finished"]
    assert [e.rcpt_tos for e in server.envelopes] == [["ada@example.com", "bob@example.com"]]


def test_permanent_recipient_rejection_delivers_to_other_recipients(server, caplog):
    server.replies["bob@example.com"] = "550 Unknown"

    MessageMailer.notify(cc="bob@example.com").deliver_now()

    assert [envelope.rcpt_tos for envelope in server.envelopes] == [["ada@example.com"]]
    assert "refused bob@example.com" in caplog.text


def test_disconnect_after_acceptance_is_not_a_failure(server, run_due):
    server.replies["QUIT"] = "disconnect"
    MessageMailer.notify().deliver_later()
    assert (run_due(), len(server.messages)) == (["finished"], 1)


def test_unresponsive_server_times_out(app):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        app.config.update(MAIL_SERVER="127.0.0.1", MAIL_PORT=str(port), MAIL_TIMEOUT=0.1)
        with pytest.raises(TransientMailError, match="timed out"):
            MessageMailer.notify().deliver_now()


@pytest.mark.usefixtures("trust_ca")
@pytest.mark.parametrize("key", ["MAIL_USE_TLS", "MAIL_USE_SSL"])
class TestTls:
    @pytest.mark.filterwarnings("ignore:Session.login_data")
    @pytest.mark.parametrize(("password", "end"), [("right", "finished"), ("wrong", "failed")])
    def test_credentials_are_sent_to_trusted_server(self, app, run_due, key, password, end):
        def authenticate(server, session, envelope, mechanism, login):
            return AuthResult(success=tuple(login) == (b"shop", b"right"), handled=False)

        with create_tls_server(key, authenticator=authenticate, auth_require_tls=False) as server:
            app.config.update(server.config, MAIL_USERNAME="shop", MAIL_PASSWORD=password)
            MessageMailer.notify().deliver_later()
            assert run_due() == [end]
        assert len(server.messages) == (end == "finished")

    @pytest.mark.parametrize(
        "certificate_options", [{"issuer": trustme.CA()}, {"name": "other.example"}]
    )
    def test_invalid_certificate_is_rejected(self, app, run_due, key, certificate_options):
        with create_tls_server(key, **certificate_options) as server:
            app.config.update(server.config)
            job = MessageMailer.notify().deliver_later()
            assert run_due() == ["failed"]
        assert "CERTIFICATE_VERIFY_FAILED" in kit.find(job.job_id).errors[0].message
        assert server.attempted_messages == []

    def test_tls_never_falls_back_to_plaintext(self, app, server, key):
        app.config[key] = True
        with pytest.raises(MailError):
            MessageMailer.notify().deliver_now()
        assert server.attempted_messages == []


@pytest.mark.parametrize("adapter", ["inline", "async"])
def test_in_process_adapters_deliver_without_worker(app, server, adapter):
    app.config["JOBKIT_QUEUE_ADAPTER"] = adapter
    MessageMailer.notify(subject=adapter).deliver_later()
    assert [message["Subject"] for message in wait_until(lambda: server.messages)] == [adapter]


class RecipientLimitServer(MailServer):
    """Accepts 100 recipients in a transaction, and defers the DATA of `deferred_transaction`."""

    limit_reply = "452 Too many recipients"
    deferred_transaction = None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if len(envelope.rcpt_tos) == 100:
            return self.limit_reply
        return await super().handle_RCPT(server, session, envelope, address, options)

    async def handle_DATA(self, server, session, envelope):
        if len(self.attempted_messages) == self.deferred_transaction:
            self.replies["DATA"] = "451 Try later"
        return await super().handle_DATA(server, session, envelope)


@pytest.mark.parametrize(
    ("code", "deferred_transaction", "outcomes"),
    [(452, None, ["finished"]), (552, None, ["finished"]), (452, 1, ["retry", "finished"])],
)
def test_each_recipient_past_the_limit_gets_one_copy(
    app, run_due, code, deferred_transaction, outcomes
):
    recipients = [f"user{number}@example.com" for number in range(220)]
    with RecipientLimitServer() as server:
        server.limit_reply = f"{code} Too many recipients"
        server.deferred_transaction = deferred_transaction
        app.config.update(server.config)
        MessageMailer.notify(to=[], bcc=recipients).deliver_later()

        assert run_due() + run_due() == outcomes

    assert [address for e in server.envelopes for address in e.rcpt_tos] == recipients


def test_rejected_recipient_is_recorded_on_the_finished_job(server, run_due):
    server.replies["bob@example.com"] = "550 No such user"
    job = MessageMailer.notify(cc="bob@example.com").deliver_later()

    assert run_due() == ["finished"]

    [error] = kit.find(job.job_id).errors
    assert "bob@example.com (550 No such user)" in error.message
    assert [envelope.rcpt_tos for envelope in server.envelopes] == [["ada@example.com"]]


def test_testing_suppresses_mail_unless_the_config_allows_it(app, server):
    app.testing = True
    MessageMailer.notify(subject="suppressed").deliver_now()
    app.config["MAIL_SUPPRESS_SEND"] = False
    MessageMailer.notify(subject="allowed").deliver_now()

    assert [message["Subject"] for message in server.messages] == ["allowed"]


def accept_logins(logins):
    def authenticate(server, session, envelope, mechanism, login):
        logins.append((login.login.decode(), login.password.decode(), bool(session.ssl)))
        return AuthResult(success=True)

    return {"authenticator": authenticate, "auth_require_tls": False}


@pytest.mark.filterwarnings("ignore:Session.login_data")
class TestDefaultEncryption:
    def send_through(self, app, server, **config):
        with server:
            app.config.update(server.config | {"MAIL_USE_TLS": False} | config)
            MessageMailer.notify().deliver_now()

    @pytest.mark.usefixtures("trust_ca")
    def test_offered_starttls_is_used(self, app):
        server = create_tls_server("MAIL_USE_TLS", **accept_logins(logins := []))
        self.send_through(app, server, MAIL_USERNAME="shop", MAIL_PASSWORD="secret")
        assert logins == [("shop", "secret", True)]

    def test_self_signed_relay_gets_mail_but_no_credentials(self, app):
        server = create_tls_server(
            "MAIL_USE_TLS", require_starttls=True, **accept_logins(logins := [])
        )
        self.send_through(app, server)
        with pytest.raises(MailError, match="CERTIFICATE_VERIFY_FAILED"):
            self.send_through(app, server, MAIL_USERNAME="shop")
        assert (len(server.messages), logins) == (1, [])

    def test_credentials_are_sent_in_plain_text_only_to_loopback(self, app, monkeypatch):
        server = MailServer(**accept_logins(logins := []))
        self.send_through(app, server, MAIL_USERNAME="shop", MAIL_PASSWORD="secret")
        monkeypatch.setattr(smtp_session, "is_loopback", lambda address: False)
        with pytest.raises(MailError, match="plain text"):
            self.send_through(app, server)
        assert logins == [("shop", "secret", False)]

    @pytest.mark.parametrize("excluded_mechanism", ["LOGIN", "PLAIN"])
    def test_any_unicode_credentials_arrive_as_given(self, app, excluded_mechanism):
        credentials = st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1)
        options = accept_logins(logins := []) | {"auth_exclude_mechanism": [excluded_mechanism]}

        @settings(max_examples=20)
        @given(credentials, credentials)
        def check_login(username, password):
            app.config.update(MAIL_USERNAME=username, MAIL_PASSWORD=password)
            MessageMailer.notify().deliver_now()
            assert logins.pop() == (username, password, False)

        with MailServer(**options) as server:
            app.config.update(server.config)
            check_login()
