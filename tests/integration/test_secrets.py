"""A secret argument, in any usual encoding, reaches no page, output, log, span or stored error."""

import random
import string
from base64 import b64encode
from contextlib import suppress

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from jobkit import Event, Job, Workflow, retry_on
from jobkit.admin.workflows import read_history
from jobkit.opentelemetry import Tracing
from tests.arguments.test_masking import ENCODINGS
from tests.integration.test_output_escaping import collect_cli_output, render_all_pages
from tests.sample import kit
from tests.support.admin import get_page, mount_dashboard, run_due_jobs

SIGNED_IN = Event("signed_in", str)
SHAPES = [
    lambda secret: {"password": secret},
    lambda secret: {"api_key": secret.encode()},
    lambda secret: {"auth": ("ada", secret)},
    lambda secret: {"headers": [("Authorization", f"Bearer {secret}")]},
    lambda secret: {"accounts": [{1: {"pwd": secret}}]},
]
ORDINARY = {
    "s3_key": "reports/7.csv",
    "keyword": "shoes",
    "classname": "Boot",
    "discard_old": "yes",
}
# The jobs get each secret's encodings from here, as they would from a library's error message.
encoded_secrets: dict[int, list[str]] = {}


def reject_login(index):
    raise PermissionError(f"Rejected {' and '.join(encoded_secrets[index])}")


def echo_login(index):
    return encoded_secrets[index]


@retry_on(PermissionError, wait=0, attempts=2)
class LeakingJob(Job):
    log_arguments = True

    def perform(self, index, **options):
        reject_login(index)


class EchoingJob(Job):
    def perform(self, index, **options):
        return echo_login(index)


class LeakingWorkflow(Workflow):
    log_arguments = True

    def perform(self, index, **options):
        self.run_step(echo_login, index)
        with suppress(PermissionError):
            self.run_step(reject_login, index)
        self.wait_for_event(SIGNED_IN, timeout=None)
        self.run_job(EchoingJob(index, **options))
        self.run_jobs([LeakingJob(index, **options), EchoingJob(index, **options)])


@pytest.mark.parametrize("seed", range(2))
def test_secret_appears_nowhere(environment, caplog, seed):
    generator, client = random.Random(seed), mount_dashboard(environment)
    caplog.set_level("DEBUG", "jobkit")
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    Tracing(environment.app, tracer_provider=provider)
    fragments, workflow_ids = [], []
    for index, shape in enumerate(SHAPES):
        # Escaping leaves these runs of letters as they are, so a leak in any escaping shows them.
        words = ["".join(generator.choices(string.ascii_letters, k=9)) for _ in range(3)]
        secret = "".join(w + generator.choice([*"@ !&\"'\\/%+<é", "😀"]) for w in words) + "x"
        encoded_secrets[index] = [encode(secret) for encode in ENCODINGS.values()]
        fragments += [*words, secret.encode().hex()[:16], b64encode(secret.encode()).decode()[:12]]
        workflow = LeakingWorkflow.perform_later(index, **shape(secret), **ORDINARY)
        kit.send_event(workflow.job_id, SIGNED_IN, generator.choice(encoded_secrets[index]))
        workflow_ids.append(workflow.job_id)
    run_due_jobs(environment)
    del environment.app.extensions["jobkit.opentelemetry"]

    histories = [read_history(environment.app_state, job_id) for job_id in workflow_ids]
    children_pages = [get_page(client, f"children/{job_id}?position=5") for job_id in workflow_ids]
    outputs = {
        "pages": render_all_pages(client) + "".join(children_pages),
        "CLI": collect_cli_output(environment),
        "log": caplog.text,
        "spans": "".join(span.to_json() for span in exporter.get_finished_spans()),
        "stored errors": str([job.errors for job in kit.query()]),
        "stored step errors": str([history[1].data for history in histories]),
    }

    assert kit.counts()["failed"] == 2 * len(SHAPES)
    for name, output in outputs.items():
        assert "Rejected [FILTERED] and " in output, name
        assert [fragment for fragment in fragments if fragment in output] == [], name
    for name in ("pages", "CLI", "log"):
        assert all(value in outputs[name] for value in ORDINARY.values()), name
