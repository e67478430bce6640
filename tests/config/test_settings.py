from datetime import timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from flask import Flask
from sqlalchemy import make_url

from jobkit.config.durations import parse_duration, to_seconds
from jobkit.config.settings import Settings, normalize_adapter_name
from jobkit.config.sizes import parse_size
from jobkit.errors import ConfigurationError

ROOT = Path("/srv/shop")
URL = "postgresql://shop:hunter2@db/shop"


@pytest.fixture(autouse=True)
def clear_environment_variables(monkeypatch):
    monkeypatch.delenv("JOBKIT_ENV", raising=False)
    monkeypatch.delenv("FLASK_DEBUG", raising=False)


def read_settings(**config):
    return Settings.read(Flask(__name__).config | config, root=ROOT)


def test_defaults():
    settings = read_settings()

    assert (settings.queue_adapter, settings.env, settings.run_worker) == ("solid", None, False)
    assert (settings.database_uri, settings.broker_url) == (None, None)
    assert (settings.config_dir, settings.timezone) == (ROOT / "config", ZoneInfo("UTC"))
    assert (settings.imports, settings.queue_prefix) == ((), "")
    assert (settings.keep_finished_for, settings.keep_failed_for) == (86400, None)
    assert (settings.shutdown_timeout, settings.alive_threshold) == (25, 30)
    assert settings.filter_arguments is None


def test_debug_enables_run_worker():
    assert read_settings(DEBUG=True).run_worker
    assert not read_settings(DEBUG=True, JOBKIT_RUN_WORKER=False).run_worker


def test_testing_uses_the_test_adapter_unless_one_is_named():
    assert read_settings(TESTING=True).queue_adapter == "test"
    assert read_settings(TESTING=True, JOBKIT_QUEUE_ADAPTER="inline").queue_adapter == "inline"


@pytest.mark.parametrize(
    ("config", "env"),
    [
        ({}, "staging"),
        ({"DEBUG": True}, "development"),
        ({"TESTING": True}, "test"),
        ({"TESTING": True, "DEBUG": True}, "test"),
        ({"DEBUG": True, "JOBKIT_ENV": "production"}, "production"),
    ],
)
def test_environment_variable_has_lowest_precedence(monkeypatch, config, env):
    monkeypatch.setenv("JOBKIT_ENV", "staging")
    assert read_settings(**config).env == env


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("queue_adapter", " Async ", "async"),
        ("queue_adapter", "shop.queues:SqsAdapter", "shop.queues:SqsAdapter"),
        ("queue_adapter", None, "solid"),
        ("database_uri", make_url(URL), URL),
        ("database_uri", "", None),
        ("run_worker", "True", True),
        ("run_worker", "0", False),
        ("config_dir", "etc/jobs", ROOT / "etc/jobs"),
        ("config_dir", Path("/etc/shop"), Path("/etc/shop")),
        ("imports", "billing, search.jobs", ("billing", "search.jobs")),
        ("imports", ["billing"], ("billing",)),
        ("timezone", "europe/berlin", ZoneInfo("Europe/Berlin")),
        ("timezone", ZoneInfo("Asia/Tokyo"), ZoneInfo("Asia/Tokyo")),
        ("keep_finished_for", 0, 0),
        ("keep_finished_for", None, None),
        ("keep_finished_for", "forever", None),
        ("keep_failed_for", "7d", 7 * 86400),
        ("shutdown_timeout", timedelta(minutes=1), 60),
        ("filter_arguments", ["IBAN", "Pin"], ("iban", "pin")),
    ],
)
def test_values_are_normalized(name, value, expected):
    assert getattr(read_settings(**{f"JOBKIT_{name.upper()}": value}), name) == expected


def test_adapter_instance_is_kept():
    adapter = object()
    assert read_settings(JOBKIT_QUEUE_ADAPTER=adapter).queue_adapter is adapter


@pytest.mark.parametrize(
    ("key", "value", "expected_message"),
    [
        ("JOBKIT_DATABASE_URL", URL, "Did you mean JOBKIT_DATABASE_URI"),
        ("JOBKIT_ADAPTER", "solid", "Did you mean JOBKIT_QUEUE_ADAPTER"),
        ("jobkit_timezone", "UTC", "Did you mean JOBKIT_TIMEZONE"),
        ("JOBKIT_COLOUR", "red", "Use one of JOBKIT_QUEUE_ADAPTER, "),
        ("JOBKIT_QUEUE_ADAPTER", "solid_queue", "Did you mean solid"),
        ("JOBKIT_QUEUE_ADAPTER", dict, "is a class"),
        ("JOBKIT_QUEUE_ADAPTER", True, "not a queue adapter"),
        ("JOBKIT_DATABASE_URI", "jobs.sqlite3", "not a URL"),
        ("JOBKIT_RUN_WORKER", "maybe", "neither true nor false"),
        ("JOBKIT_IMPORTS", ["billing/jobs"], "not an import name"),
        ("JOBKIT_TIMEZONE", "Berlin", "Did you mean Europe/Berlin"),
        ("JOBKIT_TIMEZONE", "../etc", "not a time zone"),
        ("JOBKIT_KEEP_FAILED_FOR", "1 month", "not a duration"),
        ("JOBKIT_ALIVE_THRESHOLD", 0, "cannot be zero"),
        ("TESTING", "False", "boolean"),
        ("TESTING", 1, "boolean"),
        ("DEBUG", "False", "boolean"),
    ],
)
def test_invalid_setting_error_has_key_and_suggestion(key, value, expected_message):
    with pytest.raises(ConfigurationError, match=rf"^{key}\b.*{expected_message}"):
        read_settings(**{key: value})


@pytest.mark.parametrize("adapter", ["celery", "rq"])
def test_broker_adapter_requires_broker_url(adapter):
    with pytest.raises(ConfigurationError, match="Set JOBKIT_BROKER_URL"):
        read_settings(JOBKIT_QUEUE_ADAPTER=adapter)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("JOBKIT_DATABASE_URL", URL),
        ("JOBKIT_DATABASE_URI", "shop:hunter2@db/shop"),
        ("JOBKIT_BROKER_URL", [URL]),
        ("JOBKIT_QUEUE_ADAPTER", URL),
        ("JOBKIT_IMPORTS", URL),
        ("JOBKIT_TIMEZONE", URL),
        ("JOBKIT_SHUTDOWN_TIMEOUT", URL),
    ],
)
def test_no_error_shows_a_password(key, value):
    with pytest.raises(ConfigurationError) as raised:
        read_settings(**{key: value})
    assert "hunter2" not in str(raised.value)


def test_repr_shows_no_password():
    assert "hunter2" not in repr(read_settings(JOBKIT_DATABASE_URI=URL, JOBKIT_BROKER_URL=URL))


def test_adapter_name_is_normalized_and_validated():
    assert normalize_adapter_name("RQ") == "rq"
    with pytest.raises(ConfigurationError, match="Did you mean inline"):
        normalize_adapter_name("inlin")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("90s", 90),
        ("5 minutes", 300),
        ("7d", 604800),
        ("1h30m", 5400),
        ("1 Hour and 30 Minutes", 5400),
        ("500ms", 0.5),
        ("1.day", 86400),
        ("1.5.hours", 5400),
        ("0.1", 0.1),
        (2, 2),
        (timedelta(weeks=1), 604800),
    ],
)
def test_durations_in_config(value, expected):
    assert parse_duration(value) == expected


@pytest.mark.parametrize(
    "value", ["", "soon", "5 parsecs", "1h30", "1,5s", "9:30", "-1s", -1, True, None, float("inf")]
)
def test_what_is_not_a_duration_is_rejected(value):
    with pytest.raises(ConfigurationError, match="not a duration"):
        parse_duration(value)


def test_durations_in_calls():
    assert [to_seconds(2), to_seconds(-0.5), to_seconds(timedelta(minutes=1))] == [2, -0.5, 60]


@pytest.mark.parametrize(
    ("value", "error"),
    [("5", TypeError), (True, TypeError), (None, TypeError), (float("nan"), ValueError)],
)
def test_calls_take_only_finite_numbers_and_timedeltas(value, error):
    with pytest.raises(error, match="A duration"):
        to_seconds(value)


@pytest.mark.parametrize("value", ["512MB", "512 mib", "512M", "0.5 GiB", "512.megabytes"])
def test_sizes_are_powers_of_1024(value):
    assert parse_size(value) == 512 * 1024 * 1024


@pytest.mark.parametrize("value", [512, "1024", "0MB", "-1GB", "lots"])
def test_size_needs_an_amount_and_a_unit(value):
    with pytest.raises(ConfigurationError, match="with its unit"):
        parse_size(value)


def test_environment_variable_fills_an_unset_key(monkeypatch, caplog):
    monkeypatch.setenv("JOBKIT_DATABASE_URI", URL)
    monkeypatch.setenv("JOBKIT_RUN_WORKER", "yes")

    settings = read_settings(JOBKIT_RUN_WORKER=True)

    assert (settings.database_uri, settings.run_worker, caplog.messages) == (URL, True, [])


@pytest.mark.parametrize(
    ("variable", "config", "reason"),
    [
        ("JOBKIT_DATABASE_URI", {"JOBKIT_DATABASE_URI": "sqlite://"}, "sets another value"),
        ("JOBKIT_DATABASE_URI", {"TESTING": True}, "TESTING is on"),
        ("JOBKIT_DATABASE_URL", {}, "Did you mean JOBKIT_DATABASE_URI"),
    ],
)
def test_unused_environment_variable_is_logged(monkeypatch, caplog, variable, config, reason):
    monkeypatch.setenv(variable, URL)

    assert read_settings(**config).database_uri != URL
    [message] = caplog.messages
    assert variable in message
    assert reason in message
    assert "hunter2" not in message


def test_variables_that_are_not_mistakes_are_not_logged(monkeypatch, caplog):
    monkeypatch.setenv("JOBKIT_DATABASE_URL", URL)
    monkeypatch.setenv("JOBKIT_WORKER_PID", "7")
    read_settings(JOBKIT_DATABASE_URI=URL)
    assert caplog.messages == []
