"""Which names and values are masked, and in which encodings."""

import html
import json
import random
import string
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest
from markupsafe import escape

from jobkit.arguments.dumping import dump_call
from jobkit.arguments.masking import Masker
from jobkit.utils import redaction
from jobkit.utils.redaction import Redactor
from jobkit.utils.secret_names import is_secret_name
from jobkit.utils.text import sanitize_text

SECRET_NAMES = """password passwd pwd db_pass newPassword passphrase secret client_secret SECRET_KEY
    token access_token accessToken device_tokens key api_key apikey X-API-Key stripe_key private_key
    aws_secret_access_key auth Authorization Cookie credentials certificate otp totp pin ssn card
    card_number creditCard cvv cvc salt encrypted_body jwt password_reset_url secret_id"""
ORDINARY_NAMES = """s3_key keyword keywords classname discard_old monkey keyboard author authored_at
    cache_key sort_key idempotency_key object_key public_key i18n_key token_count max_tokens
    card_id wildcard cardinality secretary basalt footprint passenger bypass shipping pinned signal
    cryptocurrency description password_changed_at secret_name order_id email tokenizer"""

ENCODINGS = {
    "plain": str,
    "repr": repr,
    "ascii": ascii,
    "repr of repr": lambda text: repr(repr(text)),
    "bytes": lambda text: repr(text.encode()),
    "json": json.dumps,
    "json, not ASCII": lambda text: json.dumps(text, ensure_ascii=False),
    "json with escaped slashes": lambda text: json.dumps(text).replace("/", "\\/"),
    "json in bytes": lambda text: repr(json.dumps(text).encode()),
    "path": quote,
    "form": quote_plus,
    "partly quoted": lambda text: quote(text, safe="@!$&'()*,;=:"),
    "quoted twice": lambda text: quote(quote(text, safe="")),
    "quoted json": lambda text: quote_plus(json.dumps(text)),
    "html": html.escape,
    "jinja": lambda text: str(escape(text)),
    "hex": lambda text: text.encode().hex(),
    "base64": lambda text: b64encode(text.encode()).decode(),
    "URL-safe base64": lambda text: urlsafe_b64encode(text.encode()).decode().rstrip("="),
}


def generate_secret(generator):
    alphabet = string.ascii_letters * 2 + string.digits + string.punctuation + " \n\téß中😀"
    length = generator.choice([8, 12, 40, 300])
    return "".join(generator.choices(alphabet, k=length)) + "Z"


def format_call(**kwargs):
    return Masker(None).format_arguments(dump_call((), (), kwargs, {}))


def test_default_rule_masks_secret_names_and_no_ordinary_name():
    assert [name for name in SECRET_NAMES.split() if not is_secret_name(name)] == []
    assert [name for name in ORDINARY_NAMES.split() if is_secret_name(name)] == []


def test_configured_fragments_match_anywhere_in_a_name():
    masker = Masker(["key"])

    assert [masker.is_secret(name) for name in ("s3_KEY", "keyword", "password")] == [1, 1, 0]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encoded_secret_is_redacted(encoding):
    generator = random.Random(encoding)
    for _ in range(100):
        secret = generate_secret(generator)
        encoded = ENCODINGS[encoding](secret)

        text = sanitize_text(f"before {encoded} after", 10_000, [secret])

        remainder = text.removeprefix("before ").removesuffix(" after").replace("[FILTERED]", "")
        assert len(remainder) <= 8, (secret, text)  # Quotes, and bits at a segment's edge.
        assert text.startswith("before ")
        assert text.endswith(" after")


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_secret_is_redacted_inside_a_longer_base64_value(user):
    encoded = b64encode(f"{user}:correct horse battery".encode()).decode()

    text = sanitize_text(encoded, secrets=["correct horse battery"])

    assert encoded[7:-4] not in text
    assert len(text.replace("[FILTERED]", "")) <= 9  # The user, padding and partial characters.


@pytest.mark.parametrize(
    "arguments",
    [
        {"pwd": "marker-1"},
        {"auth": ("ada", "marker-1")},
        {"token": b"marker-1"},
        {"headers": [("Accept", "*/*"), ("Authorization", "Bearer marker-1")]},
        {"headers": [(b"x-api-key", b"marker-1")]},
        {"headers": [{"name": "X-Auth-Token", "value": "marker-1"}]},
        {"header": "Bearer marker-1"},
        {"url": "https://example.test/a?page=2&access_token=marker-1&b=c"},
        {"url": "postgresql://ada:marker-1@db/shop"},
        {"dsn": "host=db password=marker-1 user=ada"},
        {"body": '{"user": "ada", "password": "marker-1"}'},
        {"password": "marker-1", "copy": "prefix marker%2D1"},
    ],
)
def test_secret_is_masked_in_the_call_and_in_its_errors(arguments):
    redactor = Masker(None).create_redactor(dump_call((), (), arguments, {}))

    assert "marker" not in format_call(**arguments)
    assert redactor.redact("rejected marker-1.", 100) == "rejected [FILTERED]."


@pytest.mark.parametrize(
    "text",
    [
        "401 for url: https://example.test/a?api_key=marker&page=2",
        "sent {'Authorization': 'Token marker'}",
        "sent [('X-Api-Key', 'marker')]",
        "Authorization: Basic bWFya2Vy-marker",
        "X-Auth-Token: marker",
        "Login(user='ada', password='a marker')",
        r'body: "{\"password\": \"marker\"}"',
        "redis://:p@ss-marker@cache/0",
    ],
)
def test_labelled_secret_is_redacted_though_it_is_no_argument(text):
    assert "marker" not in sanitize_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'order_id'",
        "Invalid token: expired at noon",
        "NoSuchKey: s3_key=reports/2027.csv, keyword='shoes'",
        "    login(user, password=self.password, has_token=True)",
        "Basic authentication failed, and Bearer tokens are not accepted",
        "GET http://shop.test:8080/users/ada@example.test",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert sanitize_text(text) == text


def test_short_secret_is_redacted_only_as_a_whole_word():
    assert (
        sanitize_text("PIN 4711, order 147110", secrets=["4711"]) == "PIN [FILTERED], order 147110"
    )


def test_truncation_leaves_no_part_of_a_secret():
    secret = "Q" * 40
    for offset in range(0, 60, 7):
        text = "." * offset + secret + "." * 50_000 + secret + "." * offset

        assert "Q" not in sanitize_text(text, 100, [secret])


def test_only_the_ends_of_a_long_text_are_scanned(monkeypatch):
    scanned_lengths = []
    monkeypatch.setattr(
        redaction, "find_labelled_secrets", lambda text, _: scanned_lengths.append(len(text)) or ()
    )

    assert len(Redactor(["marker"]).redact("://a:b" * 2_000_000, 2000)) <= 2000
    assert sum(scanned_lengths) < 12_000
