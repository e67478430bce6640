"""Every adapter, against the one contract."""

import pytest

from jobkit import AsyncAdapter, CeleryAdapter
from jobkit.testing.contract import AdapterContract, WorkerContract, features
from jobkit.testing.contract.environment import ContractEnvironment
from tests.support.servers import PgBouncer, Redis

class_fixture = pytest.fixture(scope="class")


class TestInline(AdapterContract):
    execution_mode = "inline"

    @class_fixture
    @classmethod
    def config(cls):
        return {"JOBKIT_QUEUE_ADAPTER": "inline"}


class TestTest(AdapterContract):
    execution_mode = "manual"

    @class_fixture
    @classmethod
    def config(cls):
        return {"JOBKIT_QUEUE_ADAPTER": "test"}

    @staticmethod
    def run_due_jobs(adapter):
        adapter.perform_due()


class TestAsync(AdapterContract):
    @class_fixture
    @classmethod
    def config(cls):
        return {"JOBKIT_QUEUE_ADAPTER": AsyncAdapter(max_threads=2)}


class TestSolid(WorkerContract):
    @pytest.fixture(scope="class", params=["sqlite", "postgresql", "mariadb"])
    @classmethod
    def config(cls, request):
        if request.param == "sqlite":
            return {}
        return {"DATABASE_URI": request.getfixturevalue(request.param).create_database()}


class TestSolidBehindPgBouncer(WorkerContract):
    @class_fixture
    @classmethod
    def config(cls, postgresql):
        with PgBouncer(postgresql) as pooler:
            yield {"DATABASE_URI": pooler.url_for(postgresql.create_database())}


class TestBrokerAdapters(WorkerContract):
    prefetch_count = 8  # Celery prefetches four jobs for each of the two processes.

    @pytest.fixture(scope="class", params=["celery", "rq"])
    @classmethod
    def config(cls, request):
        with Redis(durable=False) as server:
            yield {"JOBKIT_QUEUE_ADAPTER": request.param, "JOBKIT_BROKER_URL": server.url}


class TestCeleryOnRabbitMQ(WorkerContract):
    prefetch_count = 4

    @class_fixture
    @classmethod
    def config(cls, rabbitmq, tmp_path_factory):
        directory = tmp_path_factory.mktemp("config")  # RabbitMQ cannot list its queues.
        (directory / "queue.yml").write_text(
            "workers: [queues: [default, retries, never_used_before]]"
        )
        return {
            "JOBKIT_QUEUE_ADAPTER": "celery",
            "JOBKIT_BROKER_URL": rabbitmq.create_virtual_host(),
            "JOBKIT_CONFIG_DIR": str(directory),
        }


class OverclaimingAdapter(CeleryAdapter):
    """Declares three features that it does not implement."""

    features = frozenset({"at_most_once", "keep_result", "transactional"})


@pytest.mark.parametrize(
    ("run_test", "message"),
    [
        (features.FeatureTests.test_at_most_once, "An at-most-once job ran again"),
        (features.FeatureTests.test_keep_result, "A result is unreadable"),
        (features.FeatureTests.test_transactional, "A committed job ran again"),
    ],
)
def test_contract_fails_adapter_that_only_declares_feature(tmp_path, run_test, message):
    with Redis(durable=False) as server:
        adapter_path = f"{__name__}:OverclaimingAdapter"
        config = {"JOBKIT_QUEUE_ADAPTER": adapter_path, "JOBKIT_BROKER_URL": server.url}
        env = ContractEnvironment(tmp_path, config, AdapterContract.run_due_jobs)
        with env.start(), env.app.app_context(), pytest.raises(AssertionError, match=message):
            run_test(features.FeatureTests(), env)
