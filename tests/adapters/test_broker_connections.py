"""How the broker adapters connect: TLS, unsupported URLs, and forks that run no hooks."""

import subprocess
import sys
from pathlib import Path

import pytest
import trustme
from celery import Celery

from jobkit import CeleryAdapter, ConfigurationError, EnqueueError
from tests.sample.jobs.basic import EventJob
from tests.support.environment import ROOT
from tests.support.servers import RabbitMQ, Redis
from tests.support.service import HOST, find_free_port


class TlsRedis(Redis):
    def __init__(self, certificate_file):
        super().__init__(durable=False)
        self.tls_port, self._certificate_file = find_free_port(), certificate_file

    def build_command(self):
        return [
            *super().build_command(),
            *("--tls-port", str(self.tls_port), "--tls-auth-clients", "no"),
            *("--tls-cert-file", self._certificate_file, "--tls-key-file", self._certificate_file),
        ]


@pytest.fixture(scope="module")
def certificates():
    """Yield the paths of a CA's certificate, and of its key and certificate for `HOST`."""
    authority = trustme.CA()
    with (
        authority.cert_pem.tempfile() as ca_file,
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.tempfile() as certificate_file,
    ):
        Path(certificate_file).chmod(0o644)  # The servers run as another user.
        yield ca_file, certificate_file


@pytest.fixture(scope="module")
def tls_urls(certificates):
    _, certificate_file = certificates
    port = find_free_port()
    settings = [
        f"listeners.ssl.default = {HOST}:{port}",
        f"ssl_options.certfile = {certificate_file}",
        f"ssl_options.keyfile = {certificate_file}",
    ]
    with TlsRedis(certificate_file) as redis, RabbitMQ(*settings):
        yield {
            "rediss": f"rediss://{HOST}:{redis.tls_port}/0",
            "amqps": f"amqps://guest:guest@{HOST}:{port}//",
        }


@pytest.mark.parametrize(
    ("adapter_name", "scheme"), [("celery", "rediss"), ("celery", "amqps"), ("rq", "rediss")]
)
def test_tls_verifies_certificate_and_host_name(
    environment, certificates, tls_urls, adapter_name, scheme
):
    def enqueue_through(url):
        environment.configure(JOBKIT_QUEUE_ADAPTER=adapter_name, JOBKIT_BROKER_URL=url)
        EventJob.perform_later()

    trusted_url = f"{tls_urls[scheme]}?ssl_ca_certs={certificates[0]}"
    with pytest.raises(EnqueueError, match="certificate verify failed"):
        enqueue_through(tls_urls[scheme])
    with pytest.raises(EnqueueError, match="Hostname mismatch"):
        enqueue_through(trusted_url.replace(HOST, "localhost"))
    enqueue_through(f"{tls_urls[scheme]}?ssl_cert_reqs=none")
    enqueue_through(trusted_url)
    environment.drain()
    assert len(environment.get_events("ran")) == 2


@pytest.mark.parametrize("adapter_name", ["celery", "rq"])
@pytest.mark.parametrize(
    "url", ["sentinel://{}:1/0", "sqs://", "redis://{}:port/0", "redis://{}:1/0?colour=red"]
)
def test_unusable_url_is_rejected_by_check(make_environment, adapter_name, url):
    environment = make_environment(
        JOBKIT_QUEUE_ADAPTER=adapter_name, JOBKIT_BROKER_URL=url.format(HOST)
    )
    with pytest.raises(ConfigurationError, match="redis://"):
        environment.app_state.adapter.check()


def test_existing_app_on_sentinel_needs_master_name(environment):
    celery = Celery(broker=f"sentinel://{HOST}:1/0", set_as_current=False)
    environment.configure(JOBKIT_QUEUE_ADAPTER=CeleryAdapter(celery))
    with pytest.raises(ConfigurationError, match="master_name"):
        EventJob.perform_later()


FORK_WITHOUT_HOOKS = """
import ctypes, os
from tests.sample import create_app
from tests.sample.jobs.basic import EventJob

with create_app().app_context():
    EventJob.perform_later("before")
    for child in range(3):
        if not ctypes.PyDLL(None).fork():  # As uWSGI does: Python's fork hooks do not run.
            for number in range(20):
                EventJob.perform_later(f"{child} {number}")
            os._exit(0)
    for child in range(3):
        EventJob.perform_later(f"parent {child}")
        assert os.wait()[1] == 0
"""


@pytest.mark.parametrize(
    ("adapter_name", "server"), [("celery", "redis"), ("celery", "rabbitmq"), ("rq", "redis")]
)
def test_processes_forked_without_hooks_share_no_connection(
    make_environment, request, adapter_name, server
):
    environment = make_environment(
        JOBKIT_QUEUE_ADAPTER=adapter_name,
        JOBKIT_BROKER_URL=request.getfixturevalue(server).url,
        JOBKIT_QUEUE_PREFIX=f"fork_{adapter_name}",
    )
    command = [sys.executable, "-c", FORK_WITHOUT_HOOKS]
    subprocess.run(command, cwd=ROOT, env=environment.build_process_env(), timeout=60, check=True)
    environment.drain()
    keys = environment.get_event_keys()
    assert len(keys) == len(set(keys)) == 64
