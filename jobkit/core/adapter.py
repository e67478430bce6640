"""The adapter interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from jobkit.core.definition import DEFAULT_TIMEOUT
from jobkit.errors import ConfigurationError, UnsupportedFeature

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine

    from jobkit.config.work_options import WorkOptions
    from jobkit.core.app_state import AppState
    from jobkit.core.job import Job
    from jobkit.payload import Payload

type TransactionSupport = Literal["after_commit", "outbox", "same_transaction"]
type Feature = Literal[
    "delays",
    "priorities",
    "timeout",
    "limit",
    "rate",
    "unique",
    "debounce",
    "fair_share",
    "batches",
    "steps",
    "transactional",
    "at_most_once",
    "keep_result",
    "records",
    "isolation",
    "workflows",
    "chunks",
]

FEATURES: dict[Feature, str] = {
    "delays": "a time in the future",
    "priorities": "a priority",
    "timeout": "timeout",
    "limit": "@limits_concurrency",
    "rate": "@rate_limit",
    "unique": "@unique",
    "debounce": "@debounce",
    "fair_share": "@fair_share",
    "batches": "batches",
    "steps": "resumable steps",
    "transactional": "transactional = True",
    "at_most_once": "rerun_after_crash = False",
    "keep_result": "keep_result",
    "records": "job records",
    "isolation": 'isolation = "process"',
    "workflows": "workflows",
    "chunks": "@chunked",
}


class OutboxWrite(NamedTuple):
    """An enqueue of `payloads`, or another `operation`, which takes a connection last."""

    payloads: Sequence[Payload]
    operation: partial[Any] | None


def get_required_features(cls: type[Job]) -> Iterator[Feature]:
    """The features that `cls` declares. Delays, steps and priorities are checked at use."""
    yield from (rule.kind for rule in cls._flow_rules)
    if cls.timeout not in (None, DEFAULT_TIMEOUT):
        yield "timeout"
    if any(getattr(rule, "priority", None) for rule in cls._rules):
        yield "priorities"
    if cls._is_workflow:
        yield "workflows"
    if cls.isolation == "process":
        yield "isolation"
    if cls.transactional:
        yield "chunks" if cls._chunk_rule else "transactional"
    if not cls.rerun_after_crash:
        yield "at_most_once"
    if cls.keep_result:
        yield "keep_result"


def build_unsupported_error(adapter: str, feature: Feature, required_by: str) -> UnsupportedFeature:
    suggestion = " with the queue in the app's database" * (feature in ("transactional", "chunks"))
    return UnsupportedFeature(
        f"{required_by} needs {FEATURES[feature]}, which the {adapter} adapter does not support "
        f"here. Use the solid adapter{suggestion}."
    )


class Adapter(ABC):
    """Implement `enqueue`, and call `jobkit.adapters.execute` with each delivered payload."""

    #: Its name in config and in error messages.
    name: ClassVar[str]
    #: The supported features. A job that requires any other is rejected.
    features: frozenset[Feature] = frozenset()
    #: Whether `enqueue` runs the jobs, so that an error from it is a job's own.
    runs_inline: ClassVar[bool] = False
    #: How a job that is enqueued in the app's write transaction reaches the adapter.
    transaction_support: TransactionSupport = "after_commit"
    #: Whether a second connection would wait for the app's own write lock, as on SQLite.
    has_single_writer = False
    app_state: AppState

    @abstractmethod
    def enqueue(self, payloads: Sequence[Payload]) -> None:
        """Send the jobs now, or raise `EnqueueError`. It ignores the app's transaction."""

    def start_enqueue(self, payloads: Sequence[Payload]) -> Callable[[], None] | None:
        """Like `enqueue`, but may return early with a function that waits for completion."""
        self.enqueue(payloads)
        return None

    def enqueue_in_transaction(self, connection: Connection, payloads: Sequence[Payload]) -> None:
        """Write the jobs on the app's `connection`. Required for `"same_transaction"`."""
        raise NotImplementedError

    def enqueue_batch(
        self,
        batch_id: str,
        members: Sequence[Payload],
        callbacks: dict[str, Payload] | None,
        connection: Connection | None,
    ) -> None:
        """Store all `members` or none; `callbacks` marks a new batch. Required for `"batches"`."""
        raise NotImplementedError

    def read_batch_results(self, batch_id: str) -> list[str]:
        """The members' kept results as JSON, oldest member first. Required for `"batches"`."""
        raise NotImplementedError

    def on_commit(self, payloads: Sequence[Payload]) -> None:  # noqa: B027
        """Called after the commit of a `"same_transaction"` write, which may have no `payloads`."""

    def write_outbox(
        self, engines: Sequence[Engine], writes: Sequence[OutboxWrite]
    ) -> Callable[[], None] | None:
        """Store `writes` in the app's transaction, which has written to `engines`.

        Return a function that sends them after the commit, or None if there is no outbox.
        """
        return None

    def relay_outbox(self, *, drain: bool = False) -> int:
        """Send the outbox entries that their producer did not, and return their number.

        `drain` also takes the entries that a producer may still be about to send.
        """
        return 0

    @property
    def uses_outbox(self) -> bool:
        """Whether its workers must call `relay_outbox`."""
        return False

    def check_for_enqueue(self) -> None:
        """Like `check`, but may tolerate an outage that the outbox covers."""
        self.check()

    def check(self) -> None:  # noqa: B027
        """Raise if it is not usable. Called before each job class is first enqueued."""

    def work(self, options: WorkOptions) -> int:
        """Run workers until they are stopped, for `jobkit work`. Returns the exit status."""
        raise ConfigurationError(
            f"The {self.name} adapter runs jobs in the app's own process, so it needs no worker. "
            "To use one, set JOBKIT_QUEUE_ADAPTER to solid."
        )

    def close(self) -> None:  # noqa: B027
        """Stop its threads and close its connections."""

    @property
    def needs_worker(self) -> bool:
        """Whether its jobs wait for `jobkit work`."""
        return type(self).work is not Adapter.work

    @property
    def title(self) -> str:
        """Its name in log lines."""
        return self.name.capitalize()

    def bind_app_state(self, app_state: AppState) -> Self:
        """A copy for one app, so that apps which share a config share no state."""
        bound = copy(self)
        bound.app_state = app_state
        return bound

    def require(self, feature: Feature, required_by: str) -> None:
        """Raise `UnsupportedFeature`, naming `required_by`, unless `feature` is in `features`."""
        if feature not in self.features:
            raise build_unsupported_error(self.name, feature, required_by)

    def check_class(self, cls: type[Job]) -> None:
        """Raise `UnsupportedFeature` if the class declares anything that the adapter lacks."""
        for feature in get_required_features(cls):
            self.require(feature, cls.__name__)
