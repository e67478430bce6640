"""Adapter selection and configuration errors, and the feature table in the docs."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from celery import Celery

import jobkit
from jobkit import (
    CeleryAdapter,
    ConfigurationError,
    EnqueueError,
    Job,
    UnsupportedFeature,
    adapters,
    retry_on,
)
from jobkit.adapters.celery.settings import get_priority_level
from jobkit.adapters.selection import select_adapter
from jobkit.config.settings import ADAPTER_NAMES
from jobkit.core.adapter import FEATURES
from tests.sample.broker_jobs import OnCeleryJob, OnRQJob
from tests.sample.jobs.basic import EventJob
from tests.support.service import HOST, find_free_port

parametrize_adapters = pytest.mark.parametrize("adapter_name", ["celery", "rq"])


@pytest.fixture
def unreachable_broker_url():
    return f"redis://:s3cret-marker@{HOST}:{find_free_port()}/0"


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_importing_jobkit_imports_no_optional_package():
    result = run_python(
        "import sys, jobkit.adapters; from jobkit import *; from jobkit.adapters import Adapter\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    optional = {"celery", "kombu", "rq", "redis", "prometheus_client", "opentelemetry"}
    assert optional & set(result.stdout.split()) == set()
    assert "flask" in result.stdout.split()


@pytest.mark.parametrize(
    ("module", "missing", "packages"),
    [
        ("jobkit.adapters.celery", "celery", "celery redis"),
        ("jobkit.adapters.rq", "rq", "rq"),
        ("jobkit.prometheus", "prometheus_client", "prometheus-client"),
        ("jobkit.opentelemetry", "opentelemetry", "opentelemetry-api"),
    ],
)
def test_missing_optional_dependency_error_names_its_package(module, missing, packages):
    stderr = run_python(
        f"import sys; sys.modules[{missing!r}] = None; import {module}"
    ).stderr.strip()
    assert "ConfigurationError" in stderr.splitlines()[-1]
    assert stderr.endswith(f"Run `pip install {packages}`.")


@pytest.mark.parametrize("name", ["AsyncAdapter", "CeleryAdapter", "RQAdapter", "Adapter"])
def test_adapters_import_from_either_package(name):
    assert getattr(adapters, name) is getattr(jobkit, name)


@pytest.mark.parametrize("job", [OnCeleryJob, OnRQJob])
def test_broker_adapter_class_requires_broker_url(environment, job):
    with pytest.raises(ConfigurationError, match=f"{job.queue_adapter} .* JOBKIT_BROKER_URL"):
        job.perform_later()


@parametrize_adapters
def test_invalid_broker_url_is_rejected(make_environment, adapter_name):
    make_environment(JOBKIT_QUEUE_ADAPTER=adapter_name, JOBKIT_BROKER_URL="nonsense://nowhere")
    with pytest.raises(ConfigurationError, match="redis://"):
        EventJob.perform_later()


@parametrize_adapters
def test_unreachable_broker_raises_within_seconds(
    make_environment, adapter_name, unreachable_broker_url
):
    environment = make_environment(
        JOBKIT_QUEUE_ADAPTER=adapter_name, JOBKIT_BROKER_URL=unreachable_broker_url
    )
    started_at = time.monotonic()
    with pytest.raises(
        EnqueueError, match=f"Cannot reach the {adapter_name} adapter's broker"
    ) as error:
        EventJob.perform_later()
    assert time.monotonic() - started_at < 10

    [line] = environment.run_cli("work", status=1).splitlines()
    assert "Cannot reach" in line
    assert "s3cret-marker" not in line + str(error.value)


@parametrize_adapters
@pytest.mark.parametrize(
    ("flag", "option"),
    [
        ("--threads", {"threads": 2}),
        ("--async-concurrency", {"async_concurrency": 2}),
        ("--single-process", {"single_process": 1}),
    ],
)
def test_flag_unsupported_by_broker_adapter_is_rejected(
    make_environment, adapter_name, unreachable_broker_url, flag, option
):
    environment = make_environment(
        JOBKIT_QUEUE_ADAPTER=adapter_name, JOBKIT_BROKER_URL=unreachable_broker_url
    )
    with pytest.raises(UnsupportedFeature, match=f"{adapter_name} adapter does not support {flag}"):
        environment.app_state.adapter.work(adapters.WorkOptions(**option))


def test_rule_with_a_priority_is_rejected_at_enqueue(make_environment, unreachable_broker_url):
    @retry_on(ValueError, priority=5)
    class DemotedJob(Job):
        def perform(self): ...

    make_environment(JOBKIT_QUEUE_ADAPTER="rq", JOBKIT_BROKER_URL=unreachable_broker_url)
    with pytest.raises(UnsupportedFeature, match="DemotedJob needs a priority"):
        DemotedJob.perform_later()


def test_adapter_flag_selects_the_configured_instance(environment, unreachable_broker_url):
    celery = Celery(broker=unreachable_broker_url, set_as_current=False)
    environment.configure(JOBKIT_QUEUE_ADAPTER=CeleryAdapter(celery))
    assert select_adapter(environment.app_state, "celery").celery is celery


def read_adapter_docs():
    return (Path(__file__).parents[2] / "docs" / "adapters.md").read_text()


def test_documented_feature_table_matches_adapter_features(
    make_environment, unreachable_broker_url
):
    app_state = make_environment(JOBKIT_BROKER_URL=unreachable_broker_url).app_state
    header, _, *rows = re.search(r"^\| Feature .*?\n\n", read_adapter_docs(), re.M | re.S)[0].split(
        "\n"
    )[:-2]
    names = re.findall(r"`(\w+)`", header)
    table = {row.split("`")[1]: row.split("|")[3:-1] for row in rows}
    assert (sorted(names), list(table)) == (sorted(ADAPTER_NAMES), list(FEATURES))
    for feature, cells in table.items():
        for name, cell in zip(names, cells, strict=True):
            is_declared = feature in app_state.adapter_named(name).features
            assert (cell.strip() != "no") == is_declared, (feature, name)


def test_celery_priority_levels_match_the_docs():
    bands = [(-(2**31), -10), (-9, -1), (0, 0), (1, 1), (2, 2), (3, 4), (5, 9), (10, 19), (20, 99)]
    for level, band in enumerate([*bands, (100, 2**31 - 1)]):
        assert set(map(get_priority_level, band)) == {level}
