"""The tests that every adapter passes. To test one, subclass a contract in a pytest module:

    class TestMyAdapter(WorkerContract):
        @pytest.fixture(scope="class")
        def config(self):
            return {"JOBKIT_QUEUE_ADAPTER": "my_package:MyAdapter"}

Nothing is skipped: a feature that the adapter does not declare must be rejected by name.
"""

import pytest

_TEST_MODULES = ("basics", "features", "scheduling", "transactions", "workers")
pytest.register_assert_rewrite(*(f"{__name__}.{module}" for module in _TEST_MODULES))

from jobkit.testing.contract.suite import AdapterContract, WorkerContract  # noqa: E402

__all__ = ["AdapterContract", "WorkerContract"]
