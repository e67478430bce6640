"""Any Unicode arrives at a real SMTP server as it was given, or is rejected with the cause."""

import re
from email import message_from_bytes, policy
from email.header import decode_header
from email.headerregistry import Address

import pytest
from flask_babel import Babel, lazy_gettext
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jobkit.mailer import Attachment, MailError
from tests.mailer.sample import MessageMailer
from tests.support.smtp import MailServer

pytestmark = pytest.mark.usefixtures("app")

FRAGMENTS = [" ", "  ", "\t", "a" * 90, "ü" * 30, "🎁", "=?", "?=", *"\\\"',;:<>@()%*."]
characters = st.characters(codec="utf-8", exclude_categories=["Cc", "Zl", "Zp"])
lines = st.lists(st.text(characters) | st.sampled_from(FRAGMENTS), max_size=8).map("".join)


@pytest.fixture
def send(server):
    def send_message(**options):
        MessageMailer.notify(**options).deliver_now()
        envelope = server.envelopes.pop()
        assert all(len(line) <= 998 for line in envelope.content.split(b"\r\n"))
        assert b"\0" not in envelope.content
        return envelope, message_from_bytes(envelope.content, policy=policy.default)

    return send_message


def get_raw_header(message, name):
    return dict(message.raw_items())[name].replace("\r\n", "")


@settings(max_examples=60)
@given(lines, lines, lines.filter(bool), st.text(st.characters(codec="utf-8")))
@example("x" * 1200, "ü" * 600, "é" * 300, "y" * 2000 + "\n.\n\0\f")
def test_subject_header_filename_and_body_arrive_as_given(send, subject, note, filename, body):
    envelope, message = send(
        subject=subject,
        headers={"X-Note": note},
        attachments=[Attachment(filename, body)],
        text=body,
    )

    assert envelope.content.isascii()
    assert (message["Subject"], message["X-Note"]) == (subject, note)
    [attachment] = message.iter_attachments()
    assert attachment["Content-Disposition"].params["filename"] == filename
    assert attachment.get_payload(decode=True).decode() == body
    received_body = message.get_body().get_content().replace("\r\n", "\n")
    assert received_body.removesuffix("\n") == re.sub("\r\n?", "\n", body).removesuffix("\n")


@settings(max_examples=60)
@given(lines.filter(bool), st.text(characters, min_size=1, max_size=15))
def test_display_name_and_local_part_arrive_as_given(send, name, username):
    envelope, message = send(to=Address(name, username, "example.com"))

    [recipient] = envelope.rcpt_tos
    local_part = recipient.removesuffix("@example.com")
    assert re.sub(r'^"|"$|\\(.)', r"\1", local_part) == username
    phrase = re.match(r'"(?:[^"\\]|\\.)*"|[^<]*(?= <)', get_raw_header(message, "To"))[0]
    if phrase.startswith('"'):
        assert re.sub(r"\\(.)", r"\1", phrase[1:-1]) == name
    else:
        assert b"".join(word for word, _ in decode_header(phrase)).decode() == name


@settings(max_examples=200)
@given(st.lists(st.text(max_size=4) | st.sampled_from([*FRAGMENTS, "@b.example", "ada"])))
def test_any_address_string_is_kept_or_rejected(parts):
    text = "".join(parts)
    try:
        [address] = MessageMailer.notify(to=text).message()["To"].addresses
    except MailError:
        return
    assert address.username in text.replace("\\", "")


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("anna@straße.example", "anna@xn--strae-oqa.example"),
        ("Anna <anna@ΒΌΛΟΣ.example>", "anna@xn--nxasmq6b.example"),
        ("用户@例子.example", "用户@xn--fsqu00a.example"),
    ],
)
def test_domain_is_encoded_by_idna_2008(send, address, expected):
    envelope, _ = send(to=address)
    assert envelope.rcpt_tos == [expected]


def test_non_ascii_local_part_needs_smtputf8(app):
    with MailServer(enable_SMTPUTF8=False) as ascii_server:
        app.config.update(ascii_server.config)
        with pytest.raises(MailError, match="lacks SMTPUTF8"):
            MessageMailer.notify(reply_to="zoë@example.com").deliver_now()


@pytest.mark.parametrize("name", ["List-Unsubscribe", "References", "X-Link"])
def test_long_url_or_message_id_is_not_encoded(send, name):
    value = f"<{'a' * 120}@example.com> <{'b' * 90}@example.com>"
    _, message = send(headers={name: value})
    assert get_raw_header(message, name) == value


def test_only_the_name_of_a_list_id_is_encoded(send):
    _, message = send(headers={"List-Id": "Café news <news.example.com>"})
    assert get_raw_header(message, "List-Id") == "=?utf-8?b?Q2Fmw6k=?= news <news.example.com>"


def test_lazy_translations_are_strings(app, send):
    Babel(app)
    lazy = {name: lazy_gettext("Hola") for name in ("subject", "text", "html")}
    attachment = Attachment(lazy_gettext("a.txt"), lazy_gettext("Hola"))

    _, message = send(**lazy, to=lazy_gettext("ada@example.com"), attachments=[attachment])

    contents = [part.get_content().strip() for part in message.walk() if not part.is_multipart()]
    assert (message["Subject"], contents) == ("Hola", ["Hola"] * 3)


def test_attached_message_and_content_header_survive(send):
    content = b"Subject: \xff\n\nHi"
    _, message = send(
        attachments=[Attachment("a.eml", content)], headers={"Content-Language": "es"}
    )

    assert [part.get_content() for part in message.iter_attachments()] == [content]
    assert message["Content-Language"] == "es"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"subject": "a\0"}, "control character"),
        ({"text": "\ud800"}, "lone surrogate"),
        ({"subject": "=?utf-8?q?Hi?="}, "encoded word"),
        ({"attachments": [Attachment("=?utf-8?q?a?=", b"")]}, "encoded word"),
        ({"attachments": [Attachment("a", b"", "pdf")]}, "MIME type"),
        ({"to": "ada@☃.example"}, "not a valid domain"),
        ({"to": "a da@example.com"}, "not one email address"),
        ({"to": "a" * 300 + "@example.com"}, "254 bytes"),
        ({"headers": {"List-Unsubscribe": "<https://example.com/é>"}}, "Percent-encode"),
        ({"headers": {"List-Unsubscribe": "a" * 1000}}, "998 characters"),
        ({"headers": {"X-É": "a"}}, "header name"),
        ({"headers": {"to": "eve@example.com"}}, "already has"),
    ],
)
def test_value_that_cannot_arrive_as_given_is_rejected(options, cause):
    with pytest.raises(MailError, match=cause):
        MessageMailer.notify(**options).message()
