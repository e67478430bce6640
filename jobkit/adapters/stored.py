"""The base class of the `solid`, `async` and `test` adapters, which use jobkit's store."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import cast

from sqlalchemy import Connection

from jobkit.core.adapter import FEATURES, Adapter
from jobkit.core.app_state import AppState
from jobkit.core.enqueue.deferred import send_deferred_jobs
from jobkit.core.enqueue.queue_write import send_now
from jobkit.core.enqueue.transaction import get_blocking_transaction
from jobkit.errors import (
    ConfigurationError,
    EnqueueError,
    SchemaError,
    StoreError,
    UnsupportedFeature,
)
from jobkit.payload import Payload
from jobkit.runtime.context import RuntimeContext
from jobkit.store import admission, batches, inserts, migrations
from jobkit.store.admission_rules import read_flow
from jobkit.store.connections import Store

_MAX_ARRIVAL_COUNT = 200


class StoredAdapter(Adapter):
    """By default the store is SQLite in memory, so that each feature is written only once."""

    features = frozenset(FEATURES)
    _arrival_count = 0  # Of the jobs with flow control since this process's last admission pass.

    @cached_property
    def store(self) -> Store:
        """The job store, opened at first use."""
        return self._create_store()

    @property
    def runtime_context(self) -> RuntimeContext:
        """The dependencies of this adapter's supervisors and workers."""
        return RuntimeContext(self.app_state, self.store, self)

    def _create_store(self) -> Store:
        store = Store(None, self.app_state.now, self.app_state.settings.keep_finished_for != 0)
        with store.connect() as connection:
            migrations.create_tables(connection)
        return store

    def check(self) -> None:
        _ = self.store

    def enqueue(self, payloads: Sequence[Payload]) -> None:
        if wait := self.start_enqueue(payloads):
            wait()

    def start_enqueue(self, payloads: Sequence[Payload]) -> Callable[[], None] | None:
        wait = call_with_enqueue_errors(inserts.start_insert, self.store, payloads)
        for payload in payloads:
            if payload.flow:
                if wait:
                    call_with_enqueue_errors(wait)
                self._count_arrivals(payloads)
                return None
        return wait and partial(call_with_enqueue_errors, wait)

    def enqueue_in_transaction(self, connection: Connection, payloads: Sequence[Payload]) -> None:
        call_with_enqueue_errors(inserts.insert_in_transaction, self.store, connection, payloads)

    def enqueue_batch(
        self,
        batch_id: str,
        members: Sequence[Payload],
        callbacks: dict[str, Payload] | None,
        connection: Connection | None,
    ) -> None:
        call_with_enqueue_errors(
            batches.add_members, self.store, batch_id, members, callbacks, connection
        )
        if not connection:
            self.on_commit(members)

    def read_batch_results(self, batch_id: str) -> list[str]:
        return batches.read_member_results(self.store, batch_id)

    def on_commit(self, payloads: Sequence[Payload]) -> None:
        if not payloads:
            self._admit_jobs()
        elif any(payload.flow for payload in payloads):
            self._count_arrivals(payloads)
        self.store.notify_workers()

    def _count_arrivals(self, payloads: Sequence[Payload]) -> None:
        """A pass costs ten enqueues, so it is left to a worker, or to the next read."""
        self._arrival_count += len(payloads)
        # Of two debounced jobs the later commit survives, and their rows do not tell that order.
        debounces = (read_flow(payload.flow).debounce for payload in payloads)
        if self._arrival_count >= _MAX_ARRIVAL_COUNT or any(debounces):
            self._admit_jobs()

    def _admit_jobs(self) -> None:
        self._arrival_count = 0
        with suppress(StoreError):
            admission.admit_jobs(self.store)

    def close(self) -> None:
        if store := vars(self).pop("store", None):
            store.close()


def get_store_adapter(app_state: AppState) -> StoredAdapter:
    """The default adapter if it keeps job records, else the `solid` that some classes may use."""
    adapter = app_state.adapter
    if "records" not in adapter.features:
        solid = app_state.adapter_named("solid")
        try:
            solid.check()
        except (ConfigurationError, SchemaError) as error:
            raise UnsupportedFeature(
                f"The {adapter.name} adapter keeps no record of jobs to inspect or manage. "
                "Use solid, async or test."
            ) from error
        adapter = solid
    return cast("StoredAdapter", adapter)


def get_store(app_state: AppState) -> Store:
    """The store of `get_store_adapter`, checked, and up to date with every enqueue."""
    adapter = get_store_adapter(app_state)
    adapter.check()
    send_deferred_jobs()
    with suppress(StoreError):
        if admission.has_arrivals(adapter.store) and not get_blocking_transaction(adapter):
            send_now(adapter, (), lambda _: admission.admit_jobs(adapter.store))
    return adapter.store


def call_with_enqueue_errors[*A, T](write: Callable[[*A], T], *arguments: *A) -> T:
    try:
        return write(*arguments)
    except EnqueueError:
        raise
    except StoreError as error:
        raise EnqueueError(str(error)) from error.__cause__
