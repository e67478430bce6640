"""The classes that an adapter's tests inherit."""

from collections.abc import Iterator
from typing import Any

import pytest

from jobkit.testing.contract.app import get_session
from jobkit.testing.contract.basics import BasicTests
from jobkit.testing.contract.environment import ContractEnvironment, ExecutionMode
from jobkit.testing.contract.features import FeatureTests
from jobkit.testing.contract.scheduling import SchedulingTests
from jobkit.testing.contract.transactions import TransactionTests
from jobkit.testing.contract.workers import WorkerTests


class AdapterContract(BasicTests, TransactionTests, FeatureTests, SchedulingTests):
    """Give it a class-scoped fixture `config`: the Flask config that selects the adapter.

    `DATABASE_URI` in it replaces the app's own database, a SQLite file.
    """

    execution_mode: ExecutionMode = "background"

    @staticmethod
    def run_due_jobs(adapter: Any) -> None:
        """Called while a test waits. Override it if `execution_mode` is `manual`."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared_env(
        cls, config: dict[str, Any], tmp_path_factory: pytest.TempPathFactory
    ) -> Iterator[ContractEnvironment]:
        env = ContractEnvironment(tmp_path_factory.mktemp("contract"), config, cls.run_due_jobs)
        with env.start():
            yield env

    @pytest.fixture
    def env(self, shared_env: ContractEnvironment) -> Iterator[ContractEnvironment]:
        shared_env.clear_events()
        with shared_env.app.app_context():
            yield shared_env
            get_session().rollback()
            get_session().close()


class WorkerContract(AdapterContract, WorkerTests):
    """For an adapter with a `work` method. One `jobkit work` serves all of its tests."""
