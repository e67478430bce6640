"""Background jobs for Flask, stored in the database you already have.

Subclass `Job`, call `perform_later`, and run `jobkit work`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobkit.adapters.celery import CeleryAdapter as CeleryAdapter
    from jobkit.adapters.inline import InlineAdapter as InlineAdapter
    from jobkit.adapters.rq import RQAdapter as RQAdapter
    from jobkit.adapters.solid import SolidAdapter as SolidAdapter
    from jobkit.adapters.test import TestAdapter as TestAdapter
    from jobkit.adapters.threaded import AsyncAdapter as AsyncAdapter
    from jobkit.arguments import register_serializer as register_serializer
    from jobkit.core.adapter import Adapter as Adapter
    from jobkit.core.batch import Batch as Batch
    from jobkit.core.callbacks import after_discard as after_discard
    from jobkit.core.callbacks import after_enqueue as after_enqueue
    from jobkit.core.callbacks import after_perform as after_perform
    from jobkit.core.callbacks import around_enqueue as around_enqueue
    from jobkit.core.callbacks import around_perform as around_perform
    from jobkit.core.callbacks import before_enqueue as before_enqueue
    from jobkit.core.callbacks import before_perform as before_perform
    from jobkit.core.chunk_rule import chunked as chunked
    from jobkit.core.contexts import register_context as register_context
    from jobkit.core.enqueue.bulk import perform_all_later as perform_all_later
    from jobkit.core.execution.error_rules import discard_on as discard_on
    from jobkit.core.execution.error_rules import rescue_from as rescue_from
    from jobkit.core.execution.error_rules import retry_on as retry_on
    from jobkit.core.execution.steps import Step as Step
    from jobkit.core.flow_control import debounce as debounce
    from jobkit.core.flow_control import fair_share as fair_share
    from jobkit.core.flow_control import limits_concurrency as limits_concurrency
    from jobkit.core.flow_control import rate_limit as rate_limit
    from jobkit.core.flow_control import unique as unique
    from jobkit.core.job import Job as Job
    from jobkit.core.recurring import recurring as recurring
    from jobkit.core.workflows.events import Event as Event
    from jobkit.core.workflows.workflow import Workflow as Workflow
    from jobkit.errors import Abort as Abort
    from jobkit.errors import ConfigurationError as ConfigurationError
    from jobkit.errors import DeserializationError as DeserializationError
    from jobkit.errors import EnqueueError as EnqueueError
    from jobkit.errors import InvalidStep as InvalidStep
    from jobkit.errors import JobExpired as JobExpired
    from jobkit.errors import JobFailed as JobFailed
    from jobkit.errors import JobKitError as JobKitError
    from jobkit.errors import JobTimeout as JobTimeout
    from jobkit.errors import RecordNotFound as RecordNotFound
    from jobkit.errors import ReplayMismatch as ReplayMismatch
    from jobkit.errors import SchemaError as SchemaError
    from jobkit.errors import SerializationError as SerializationError
    from jobkit.errors import StoreError as StoreError
    from jobkit.errors import TransactionError as TransactionError
    from jobkit.errors import UncommittedChanges as UncommittedChanges
    from jobkit.errors import UncommittedJobs as UncommittedJobs
    from jobkit.errors import UnknownJobClass as UnknownJobClass
    from jobkit.errors import UnsupportedFeature as UnsupportedFeature
    from jobkit.errors import WorkerCrashed as WorkerCrashed
    from jobkit.errors import WorkflowError as WorkflowError
    from jobkit.extension import JobKit as JobKit
    from jobkit.store.queries.records import BatchRecord as BatchRecord
    from jobkit.store.queries.records import JobRecord as JobRecord

# Loaded at first use, so that `jobkit --help` and the pytest plugin do not pay for SQLAlchemy.
_EXPORTS = {
    "core.adapter": "Adapter",
    "adapters.celery": "CeleryAdapter",
    "adapters.inline": "InlineAdapter",
    "adapters.rq": "RQAdapter",
    "adapters.solid": "SolidAdapter",
    "adapters.test": "TestAdapter",
    "adapters.threaded": "AsyncAdapter",
    "arguments": "register_serializer",
    "core.batch": "Batch",
    "core.callbacks": (
        "after_discard after_enqueue after_perform around_enqueue around_perform "
        "before_enqueue before_perform"
    ),
    "core.chunk_rule": "chunked",
    "core.contexts": "register_context",
    "core.enqueue.bulk": "perform_all_later",
    "errors": (
        "Abort ConfigurationError DeserializationError EnqueueError InvalidStep "
        "JobKitError JobTimeout RecordNotFound SchemaError SerializationError StoreError "
        "TransactionError UncommittedJobs UnknownJobClass UnsupportedFeature "
        "WorkerCrashed JobExpired UncommittedChanges JobFailed WorkflowError ReplayMismatch"
    ),
    "core.workflows.events": "Event",
    "core.workflows.workflow": "Workflow",
    "extension": "JobKit",
    "core.flow_control": "debounce fair_share limits_concurrency rate_limit unique",
    "core.job": "Job",
    "core.recurring": "recurring",
    "core.execution.error_rules": "discard_on rescue_from retry_on",
    "core.execution.steps": "Step",
    "store.queries.records": "BatchRecord JobRecord",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES.keys() - {"CeleryAdapter", "RQAdapter"})  # These need an engine.

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'jobkit' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"jobkit.{_MODULES[name]}"), name)
        return value

    def __dir__():
        return [*globals(), *__all__]
