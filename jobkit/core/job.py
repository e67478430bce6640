"""The `Job` base class: each method delegates to the module of its feature."""

import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Never, Protocol, Self, overload

from jobkit.config.durations import Duration
from jobkit.core.app_state import find_app_state, get_app_state
from jobkit.core.batch import Batch
from jobkit.core.definition import DEFAULT_TIMEOUT, Definition
from jobkit.core.enqueue import pipeline
from jobkit.core.enqueue.payloads import resolve_queue_name
from jobkit.core.execution import executor, performing
from jobkit.core.execution.state import ExecutionState
from jobkit.core.execution.steps import Steps
from jobkit.core.log_subscriber import create_job_logger
from jobkit.core.options import OPTION_NAMES, Options, check_queue
from jobkit.core.spelling_hints import MissingAttribute, reject_unknown_option
from jobkit.orm.session import current_async_session
from jobkit.payload import Payload
from jobkit.utils.ids import generate_id

if TYPE_CHECKING:
    from builtins import classmethod as class_only

    from sqlalchemy.ext.asyncio import AsyncSession

    from jobkit.core.adapter import Adapter
    from jobkit.core.chunk_rule import ChunkRule
    from jobkit.core.execution.error_rules import Rule
    from jobkit.core.flow_control import FlowRule
else:
    from jobkit.core.definition import class_only


class SupportsPerform[**P, R](Protocol):
    """Captures the signature of `perform`, so that type checkers can check every call."""

    def perform(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class Job:
    """Subclass it, write `perform`, and call `perform_later` with the same arguments."""

    #: The queue's name. To compute it, override `choose_queue`.
    queue_as: ClassVar[str] = "default"
    #: Lower runs first. To compute it, override `choose_priority`.
    priority: int = 0
    #: An adapter's name or instance, instead of `JOBKIT_QUEUE_ADAPTER`.
    queue_adapter: ClassVar[str | Adapter | None] = None
    #: How long a run may take without progress, or None for no limit.
    timeout: ClassVar[Duration | None] = DEFAULT_TIMEOUT
    #: Commit the job's session together with its completion, so that it takes effect once.
    transactional: ClassVar[bool] = False
    #: If false, a run of unknown outcome fails the job and is not repeated.
    rerun_after_crash: ClassVar[bool] = True
    #: With "process", the job runs alone in a process, which a timeout or a cancel kills.
    isolation: ClassVar[Literal["thread", "process"]] = "thread"
    #: Store what `perform` returns, for `kit.find(job_id).result`.
    keep_result: ClassVar[bool] = False
    #: Show the arguments in log lines, with secrets masked.
    log_arguments: ClassVar[bool] = False
    #: Former dotted names of this class, under which jobs may still be stored.
    aliases: ClassVar[Sequence[str]] = ()

    #: Known before the commit and the same for every attempt: usable as an idempotency key.
    job_id: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: Stored with the job: a tenant, a locale, a request id.
    metadata: dict[str, Any]
    #: The number of this run, from 1.
    executions = 0

    _definition: ClassVar[Definition]
    _rules: ClassVar[tuple[Rule, ...]] = ()
    _flow_rules: ClassVar[tuple[FlowRule, ...]] = ()
    _own_flow_rule_kinds: ClassVar[tuple[str, ...]] = ()
    _chunk_rule: ClassVar[ChunkRule | None] = None
    _is_workflow: ClassVar[bool] = False
    _options: Options | None = None
    _queue_name: str | None = None
    _contexts: dict[str, Any] | None = None
    _payload: Payload | None = None
    _enqueue_status: pipeline.PreparedJobs | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._definition = Definition(cls)
        for rule in cls._flow_rules:
            rule.check(cls)
        if cls._chunk_rule:
            cls._chunk_rule.check(cls)

    if TYPE_CHECKING:  # mypy checks a constructor against `perform` only if it sees no `__init__`.

        def __new__[**P, R](
            cls: type[SupportsPerform[P, R]], /, *a: P.args, **k: P.kwargs
        ) -> JobWithResult[R]: ...

    else:

        def __init__(self, /, *args, **kwargs):
            self.job_id = generate_id()
            self.args = args
            self.kwargs = kwargs
            self.metadata = {}

        delay = MissingAttribute("Write perform_later(...).")
        apply_async = MissingAttribute("Write set(wait=..., queue=...).perform_later(...).")
        retry = MissingAttribute("Use @retry_on(SomeError), or self.retry_job(wait=...).")
        result = MissingAttribute("Set keep_result = True, and call kit.wait_for_result(job, ...).")

    def perform(self, *args: Any, **kwargs: Any) -> Any:
        """The job's body. It may be `async def`."""
        raise NotImplementedError(f"{type(self).__name__} has no perform() method. Define one.")

    @classmethod
    def perform_chunk(cls, jobs: list[Self]) -> Any:
        """With `@chunked`, override it to replace each job's `perform` with one bulk call.

        It may be `async def`. It returns None, or a list with the result of each of `jobs`.
        """
        raise NotImplementedError(f"{cls.__name__} has no perform_chunk() method.")

    @class_only
    def perform_later[**P, R](
        cls: type[SupportsPerform[P, R]], /, *a: P.args, **k: P.kwargs
    ) -> JobWithResult[R]:
        """Enqueue a job and return it. It commits or rolls back with the app's transaction."""
        job: JobWithResult[R] = cls(*a, **k)  # type: ignore[assignment]
        pipeline.enqueue_job(get_app_state(), job)
        return job

    @overload
    @class_only
    def perform_now[**P, R](
        cls: type[SupportsPerform[P, Coroutine[Any, Any, R]]], /, *a: P.args, **k: P.kwargs
    ) -> R: ...
    @overload
    @class_only
    def perform_now[**P, R](
        cls: type[SupportsPerform[P, R]], /, *a: P.args, **k: P.kwargs
    ) -> R: ...
    @class_only
    def perform_now(cls: Any, /, *a: Any, **k: Any) -> Any:
        """Run the job here, with its perform callbacks, and return its value or raise its error.

        No retry, discard, timeout or limit applies, and nothing is committed.
        """
        return performing.perform_now(cls(*a, **k))

    @class_only
    def set[**P, R](
        cls: type[SupportsPerform[P, R]],
        *,
        wait: Duration | None = None,
        wait_until: datetime | None = None,
        queue: str | None = None,
        priority: int | None = None,
        immediately: bool = False,
        timeout: Duration | None = None,
        expires_in: Duration | None = None,
        expires_at: datetime | None = None,
        **unknown: Never,
    ) -> ConfiguredJob[P, R]:
        """Options for the next call.

        `immediately` sends the job outside the transaction. `timeout` overrides the class's.
        A job that has not started by `expires_at`, or `expires_in` from now, is discarded.
        """
        for name in unknown:
            reject_unknown_option(name, OPTION_NAMES)
        return ConfiguredJob(
            cls,
            Options(
                wait, wait_until, queue, priority, immediately, timeout, expires_in, expires_at
            ),
        )

    def enqueue(self) -> Self:
        """Send a job that was built earlier. Sending it again makes a new job, with a new id."""
        pipeline.enqueue_job(get_app_state(), self)
        return self

    def choose_queue(self) -> str:
        """Override it to pick the queue from `self.args`."""
        return self.queue_as

    def choose_priority(self) -> int:
        """Override it to pick the priority from `self.args`."""
        return self.priority

    def retry_job(
        self,
        *,
        wait: Duration | None = None,
        wait_until: datetime | None = None,
        queue: str | None = None,
        priority: int | None = None,
    ) -> None:
        """Run this job again once this run has ended, with its current arguments and metadata."""
        self._execution.retry_options = Options(wait, wait_until, queue, priority)
        self._execution.saves_arguments = True

    def report_progress(self, done: float, total: float | None = None) -> None:
        """Publish the job's progress in `kit.find(job_id).progress`. It restarts the timeout."""
        executor.report_progress(self._execution, done, total)

    @overload
    def step[F: Callable[..., Any]](
        self, work: F, /, *, start: Any = None, name: str | None = None
    ) -> Any: ...
    @overload
    def step(
        self, /, *, start: Any = None, name: str | None = None
    ) -> Callable[[Callable[..., Any]], Any]: ...
    def step(self, work: Any = None, /, *, start: Any = None, name: str | None = None) -> Any:
        """Run `work` as a resumable step, unless an earlier run finished it. See `Step`."""
        if work is None:
            return lambda work: self.step(work, start=start, name=name)
        state = self._execution
        state.steps = state.steps or Steps(state)
        return state.steps.run(name or work.__name__, work, start)

    @property
    def successfully_enqueued(self) -> bool:
        """False until the job is sent, and after a callback aborts that."""
        return self._enqueue_status is not None and self._enqueue_status.is_sent

    @property
    def queue_name(self) -> str:
        """The queue that the job goes to or came from, prefix included."""
        if self._queue_name is None:
            return (
                self._payload.queue if self._payload else resolve_queue_name(find_app_state(), self)
            )
        return self._queue_name

    @queue_name.setter
    def queue_name(self, name: str) -> None:
        self._queue_name = check_queue(name)

    @property
    def enqueued_at(self) -> datetime | None:
        """When the job was first sent."""
        return datetime.fromtimestamp(self._payload.enqueued_at, UTC) if self._payload else None

    @property
    def scheduled_at(self) -> datetime | None:
        """When this run was due, if it was delayed. For a recurring job, its tick."""
        if self._payload:
            timestamp = self._payload.scheduled_at
        else:
            app_state = find_app_state()
            timestamp = (self._options or Options()).get_due_time(
                app_state.now() if app_state else time.time()
            )
        return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)

    @cached_property
    def batch(self) -> Batch | None:
        """The batch that this job is a member or a callback of."""
        return Batch.find_for_run(self._execution)

    @cached_property
    def session(self) -> AsyncSession:
        """This run's session, in an async job of an app with `JobKit(async_session=...)`."""
        if (session := current_async_session.get()) is None:
            raise AttributeError(
                f"{type(self).__name__} has no session. It exists while an async job runs, if "
                "the app passes an async_sessionmaker as JobKit(async_session=...)."
            )
        return session

    @cached_property
    def logger(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger whose lines carry this job's class and id."""
        return create_job_logger(self)

    @cached_property
    def _execution(self) -> ExecutionState:
        """`execute` assigns it. This default serves `perform_now` and direct `perform` calls."""
        payload = Payload(self.job_id, self._definition.name, "", 0, "", 0)
        return ExecutionState(self, payload, None, self._definition.timeout)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.job_id}>"


if TYPE_CHECKING:

    class JobWithResult[R](Job):
        """A job whose `perform` returns `R`. It exists only for type checkers."""

        def perform(self, *args: Any, **kwargs: Any) -> R: ...


class ConfiguredJob[**P, R]:
    """A job class together with the options given to `set`."""

    def __init__(self, job_class: Callable[..., Any], options: Options) -> None:
        self._job_class = job_class
        self._options = options

    if not TYPE_CHECKING:
        delay = MissingAttribute("Write perform_later(...).")

    def build(self, /, *args: P.args, **kwargs: P.kwargs) -> JobWithResult[R]:
        """An unsent job with these options, for `enqueue`, `perform_all_later` or a batch."""
        job: JobWithResult[R] = self._job_class(*args, **kwargs)
        job._options = self._options
        return job

    def perform_later(self, /, *args: P.args, **kwargs: P.kwargs) -> JobWithResult[R]:
        """Enqueue a job with these options, and return it."""
        return self.build(*args, **kwargs).enqueue()
