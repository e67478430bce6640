"""Building mail, and the job that delivers it."""

import subprocess
import sys
from email import message_from_bytes
from email.headerregistry import Address

import pytest
from flask import Flask
from jinja2 import DictLoader, TemplateNotFound

from jobkit import ConfigurationError, JobKit, perform_all_later, rate_limit
from jobkit.mailer import Attachment, MailDeliveryJob, Mailer, MailError, UnknownMailer, email

kit = JobKit()

TEMPLATES = {
    "account_mailer/welcome.txt": "Hello {{ name }}",
    "account_mailer/welcome.html": "<h1>{{ subject }}</h1><p>Hello {{ name }}</p>",
    "vip_account_mailer/welcome.txt": "Dear {{ name }}",
    "page.html": "<p>Only HTML</p>",
    "broken.txt": "{% include 'absent.txt' %}",
}


class AccountMailer(Mailer):
    @email
    def welcome(self, name, reset_token=None):
        return self.mail(to="ada@example.com", subject="Welcome", name=name)

    @email
    def custom(self, **options):
        return self.mail(**{"to": "ada@example.com", "subject": "Hi", "text": "Hi"} | options)

    @email
    def skipped(self):
        return None

    def helper(self):
        raise AssertionError("Only @email methods may be named by a job.")


@pytest.fixture
def app(tmp_path):
    app = Flask(__name__, instance_path=str(tmp_path))
    app.config["MAIL_DEFAULT_SENDER"] = ("Shöp, Inc.", "shop@example.com")
    app.jinja_loader = DictLoader(TEMPLATES)
    kit.init_app(app)
    with app.app_context():
        yield app


def get_body_text(message, kind):
    return message.get_body([kind]).get_content().strip()


def test_text_and_escaped_html_come_from_the_methods_templates(job_queue):
    job = AccountMailer.welcome("<Ada>").deliver_later()
    assert job_queue.outbox == []

    job_queue.perform_enqueued()

    [message] = job_queue.outbox
    assert message["From"].addresses == (Address("Shöp, Inc.", "shop", "example.com"),)
    assert message["Message-ID"] == f"<{job.job_id}@example.com>"
    assert get_body_text(message, "plain") == "Hello <Ada>"
    assert get_body_text(message, "html") == "<h1>Welcome</h1><p>Hello &lt;Ada&gt;</p>"


def test_subclass_can_replace_its_sender_and_some_templates(app):
    class VIPAccountMailer(AccountMailer):
        sender = "concierge@example.com"

    message = VIPAccountMailer.welcome("Ada").message()

    assert (message["From"], get_body_text(message, "plain")) == (
        "concierge@example.com",
        "Dear Ada",
    )
    assert "Hello Ada" in get_body_text(message, "html")


def test_one_template_suffices_and_missing_template_or_include_raises(app):
    def render(template):
        return AccountMailer.custom(text=None, template=template).message()

    assert render("page").get_content_type() == "text/html"
    with pytest.raises(MailError, match=r"no template lost\.txt or lost\.html"):
        render("lost")
    with pytest.raises(TemplateNotFound, match=r"absent\.txt"):
        render("broken")


def test_deliver_later_takes_a_jobs_options_and_masks_secrets(job_queue):
    AccountMailer.welcome("Ada", "s3cret-value").deliver_later(wait=60, queue="mail", priority=2)

    [job] = job_queue.assert_enqueued(MailDeliveryJob, wait=60, queue="mail", priority=2)
    assert job.kwargs == {"name": "Ada", "reset_token": "s3cret-value"}
    assert "name='Ada', reset_token=[FILTERED]" in repr(job)


def test_arguments_can_be_named_mailer_and_action(job_queue):
    AccountMailer.custom(mailer="a", action="b").deliver_later()
    job_queue.drain()
    assert len(job_queue.outbox) == 1


def test_deliver_now_needs_no_job(job_queue):
    assert job_queue.outbox == [AccountMailer.welcome("Ada").deliver_now()]
    job_queue.assert_not_enqueued()


def test_method_that_returns_none_sends_nothing(job_queue):
    AccountMailer.skipped().deliver_now()
    AccountMailer.skipped().deliver_later()
    assert (job_queue.drain(), job_queue.outbox) == (1, [])


def test_mailer_can_have_a_job_of_its_own(job_queue):
    @rate_limit(2, per=3600)
    class RateLimitedJob(MailDeliveryJob):
        queue_as = "news"

    class NewsMailer(AccountMailer):
        delivery_job = RateLimitedJob

    perform_all_later(NewsMailer.welcome(name).as_job() for name in "abc")

    assert job_queue.perform_enqueued(queue="news") == len(job_queue.outbox) == 2


def test_call_with_invalid_arguments_raises_immediately():
    with pytest.raises(TypeError, match=r"AccountMailer.welcome\(\): missing .* 'name'"):
        AccountMailer.welcome()


def test_method_with_variadic_positional_arguments_is_rejected():
    with pytest.raises(TypeError, match="stored by name"):
        email(lambda self, *people: None)


@pytest.mark.parametrize(
    "names", [(f"{__name__}.AccountMailer", "helper"), ("os.PathLike", "x"), ("gone.Mailer", "x")]
)
def test_unknown_mailer_method_is_retried_and_then_fails(job_queue, names):
    MailDeliveryJob.perform_later(*names)
    job_queue.travel(3000)
    with pytest.raises(UnknownMailer, match=".".join(names)):
        job_queue.drain()


@pytest.mark.parametrize("line_break", ["\n", "\r", "\r\n", "\u2028"])
@pytest.mark.parametrize("field", ["subject", "to", "cc", "bcc", "reply_to", "sender"])
def test_line_break_cannot_add_a_header(app, field, line_break):
    with pytest.raises(MailError, match="line break"):
        AccountMailer.custom(
            **{field: f"ada@example.com{line_break}Bcc: eve@example.com"}
        ).message()


@pytest.mark.parametrize(
    "options",
    [
        {"subject": "=?utf-8?q?Hi=0D=0ABcc:_eve@example.com?="},
        {"to": "=?utf-8?q?Ada=0ABcc:_eve?= <ada@example.com>"},
        {"headers": {"X-Note": "a\nBcc: eve@example.com"}},
        {"attachments": [Attachment("a\nBcc: eve@example.com", b"")]},
        {"to": "ada@example.com, eve@example.com"},
        {"to": "ada"},
        {"to": "ada@"},
        {"to": ""},
        {"to": []},
    ],
)
def test_other_malformed_headers_are_rejected(app, options):
    with pytest.raises(MailError):
        AccountMailer.custom(**options).message()


@pytest.mark.parametrize(
    "config", [{"DEBUG": True}, {"MAIL_SERVER": "127.0.0.1", "MAIL_SUPPRESS_SEND": "yes"}]
)
def test_mail_is_written_to_a_file_in_debug_or_when_suppressed(app, tmp_path, config):
    app.config.update(config)

    AccountMailer.welcome("Ada").deliver_now()

    [file] = tmp_path.glob("mail/*.eml")
    assert message_from_bytes(file.read_bytes())["Subject"] == "Welcome"


@pytest.mark.parametrize(
    ("config", "expected_message"),
    [
        ({}, "Set MAIL_SERVER"),
        ({"MAIL_SERVER": "127.0.0.1", "MAIL_DEFAULT_SENDER": None}, "Set MAIL_DEFAULT_SENDER"),
        ({"MAIL_USE_TLS": True, "MAIL_USE_SSL": "1"}, "both on"),
        ({"MAIL_USE_TLS": "maybe"}, "MAIL_USE_TLS.*neither true nor false"),
        ({"MAIL_SERVER": "127.0.0.1", "MAIL_USE_SSL": 1, "MAIL_CA_FILE": "absent"}, "MAIL_CA_FILE"),
    ],
)
def test_invalid_config_fails_the_job_and_names_the_key(app, config, expected_message):
    app.config.update(config, JOBKIT_QUEUE_ADAPTER="inline")
    with pytest.raises(ConfigurationError, match=expected_message):
        AccountMailer.welcome("Ada").deliver_later()


def test_mypy_checks_the_calls(tmp_path):
    (tmp_path / "calls.py").write_text("""\
from email.message import EmailMessage
from jobkit.mailer import Mailer, email
class OrderMailer(Mailer):
    @email
    def receipt(self, number: int) -> EmailMessage:
        return self.mail(to="a@example.com", subject="Hi", number=number)
OrderMailer.receipt(1).deliver_later(wait=60)
OrderMailer.receipt("one")
OrderMailer.receipt(1).deliver_later(wiat=60)
""")
    command = [sys.executable, "-m", "mypy", tmp_path / "calls.py"]
    report = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    assert [line.split(":")[1] for line in report.splitlines() if "error:" in line] == ["8", "9"]
