"""The base class of the broker adapters. Celery and RQ only transport payloads."""

import logging
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import msgspec

from jobkit import signals
from jobkit.adapters.alarm import AlarmRun
from jobkit.adapters.broker.worker_plan import WorkerPlan
from jobkit.adapters.outbox import OutboxAdapter
from jobkit.config.queue_file import matches_queue
from jobkit.config.work_options import WorkOptions
from jobkit.core.definition import job_classes
from jobkit.core.execution import error_handling
from jobkit.core.execution.executor import execute
from jobkit.errors import (
    ConfigurationError,
    EnqueueError,
    JobKitError,
    UnsupportedFeature,
    WorkerCrashed,
)
from jobkit.payload import Outcome, Payload
from jobkit.runtime.outbox_relay import create_relay_thread
from jobkit.store.schema import CRASHES_TO_FAIL
from jobkit.utils.logging import logger
from jobkit.utils.text import escape_control_characters, sanitize_text

#: The Redis set of queue names in use, against which patterns such as `*` are matched.
QUEUES_KEY = "jobkit:queues"
CONNECT_TIMEOUT = 2
READ_TIMEOUT = 5

decode_payload = msgspec.json.Decoder(Payload).decode


class JobFailed(JobKitError):
    """Reports a failure to Celery or RQ: class, masked arguments, error and traceback."""


class BrokerAdapter(OutboxAdapter):
    """A retry is a new message. Broker redelivery is used only for crashed processes."""

    features = frozenset({"delays", "timeout"})
    #: The exceptions that the client library raises when the broker is unreachable.
    broker_errors: ClassVar[tuple[type[Exception], ...]]

    @abstractmethod
    def failures(self) -> dict[str, str]:
        """Map each failed job's id to its class, masked arguments, error and traceback."""

    @abstractmethod
    def retry(self, job_id: str) -> bool:
        """Enqueue a failed job with its attempts reset. Return False if `job_id` is not failed."""

    @abstractmethod
    def _list_used_queues(self) -> Iterable[str]:
        """Return the queues that jobs were sent to, or none if the broker cannot list them."""

    @abstractmethod
    def _ping(self) -> None:
        """Raise one of `broker_errors` if the broker is unreachable."""

    @abstractmethod
    def _run_worker(self, plan: WorkerPlan) -> int:
        """Run the Celery or RQ worker until it stops, and return its exit status."""

    @property
    def broker_url(self) -> str:
        if url := self.app_state.settings.broker_url:
            return url
        raise ConfigurationError(f"The {self.name} adapter needs a broker. Set JOBKIT_BROKER_URL.")

    @property
    def broker_label(self) -> str:
        """The broker's address without its password, which may also be in the query."""
        return sanitize_text(self.broker_url.partition("?")[0])

    @contextmanager
    def wrap_broker_errors(self) -> Iterator[None]:
        try:
            yield
        except self.broker_errors as error:
            cause = error.__cause__ or error  # kombu's wrapper can have an empty message.
            raise EnqueueError(
                f"Cannot reach the {self.name} adapter's broker at {self.broker_label}, or it "
                f"rejected the request. {type(cause).__name__}: {sanitize_text(str(cause))}"
            ) from error

    def work(self, options: WorkOptions) -> int:
        plan = WorkerPlan.from_options(self, options)
        self.app_state.registry.import_jobs()  # Before the fork, so that processes share them.
        self.check()
        with self.wrap_broker_errors():
            self._ping()  # Fail now: the worker would retry indefinitely.
        if plan.drain:
            self.drain_outbox()
        signals.supervisor_started.emit(self.app_state.app)
        self.app_state.session.disconnect()
        exit_status = self._run_worker(plan)
        signals.supervisor_stopped.emit(self.app_state.app)
        logger.info("Stopped.")
        return exit_status

    def close(self) -> None:
        self.flush_outbox()

    def start_outbox_relay(self) -> None:
        """Call it in a process that runs jobs. A process that forks them must have no thread."""
        if thread := create_relay_thread(self):
            thread.start()

    def drain_outbox(self) -> int:
        """Send every entry of the outbox, and return their number."""
        try:
            with self.app_state.create_job_context():
                return self.relay_outbox(drain=True)
        finally:
            self.app_state.session.disconnect()  # This process may fork again.

    def match_queues(self, patterns: Sequence[str]) -> list[str]:
        """Return the queues that match `patterns`, such as `mail*`, in pattern order."""
        declared = {"default", *(cls.queue_as for cls in list(job_classes.values()))}
        known = sorted(
            {*self._list_used_queues(), *(self.app_state.queue_names[name] for name in declared)}
        )
        matches = (
            [name for name in known if matches_queue([pattern], name)]
            if pattern.endswith("*")
            else [pattern]
            for pattern in patterns
        )
        return list(dict.fromkeys(name for names in matches for name in names))

    def perform(self, payload: Payload) -> None:
        """Run a job and send its retry, or update `payload` and raise `JobFailed`."""
        outcome = execute(payload, AlarmRun(self))
        self.flush_outbox()
        if outcome.kind in ("retry", "interrupted"):
            try:
                if outcome.priority:
                    self.require("priorities", payload.job_class)
                self.enqueue([outcome.next_payload(payload)])
            except UnsupportedFeature as error:
                outcome = error_handling.build_failed_outcome(self.app_state, payload, error)
        if outcome.kind == "failed":
            payload.arguments = outcome.arguments or payload.arguments  # For a manual retry.
            raise self._build_failure(payload, outcome) from None

    def record_crash(self, payload: Payload, crash_count: int) -> None:
        """Emit `crashed`, and raise `JobFailed` if `crash_count` has reached the limit."""
        is_limit_reached = crash_count >= CRASHES_TO_FAIL
        signals.crashed.emit(
            self.app_state.app,
            job_id=payload.job_id,
            job_class=payload.job_class,
            state="failed" if is_limit_reached else "ready",
        )
        if is_limit_reached:
            error = WorkerCrashed(f"The job's process died {crash_count} times.")
            outcome = error_handling.build_failed_outcome(self.app_state, payload, error)
            raise self._build_failure(payload, outcome)

    def _build_failure(self, payload: Payload, outcome: Outcome) -> JobFailed:
        error = outcome.error
        assert error
        call = f"{payload.job_class}({self.app_state.masker.format_arguments(payload.arguments)})"
        summary = f"{call} (Job ID: {payload.job_id}) failed: {error.error_class}: {error.message}"
        return JobFailed(
            "\n".join(map(escape_control_characters, [summary, *error.traceback.splitlines()]))
        )


def reset_attempts(payload: Payload) -> Payload:
    """Return the payload to store for a failed job, ready for a manual retry."""
    return msgspec.structs.replace(
        payload, attempts=None, stop=None, executions=payload.executions + 1
    )


def redirect_loggers(*logger_names: str) -> None:
    """Send the loggers' warnings to jobkit's handlers. Lower levels would expose arguments."""
    for library_logger in map(logging.getLogger, logger_names):
        library_logger.handlers, library_logger.propagate = logger.handlers[:], logger.propagate
        library_logger.setLevel(logging.WARNING)
