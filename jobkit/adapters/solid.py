"""Jobs as rows in a SQL database, run by `jobkit work`."""

import atexit
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec
from sqlalchemy import Connection, Engine, create_engine, exc, make_url

from jobkit.adapters.outbox import OutboxAdapter
from jobkit.adapters.outbox.messages import ENQUEUE, OutboxMessage, is_enqueue_only
from jobkit.adapters.stored import StoredAdapter, call_with_enqueue_errors
from jobkit.core.adapter import Feature, TransactionSupport, build_unsupported_error
from jobkit.core.flow_control import find_current_limit
from jobkit.errors import ConfigurationError, SchemaError, StoreError
from jobkit.orm.connections import is_in_memory as is_in_memory
from jobkit.store import batches, migrations, operations, outbox_receipts, schedules
from jobkit.store.connections import Store
from jobkit.store.dialects import get_dialect
from jobkit.store.workflows import events

if TYPE_CHECKING:
    from jobkit.config.work_options import WorkOptions
    from jobkit.runtime.background import BackgroundSupervisor


#: The store functions that an outbox entry can name. The names are stored.
OUTBOX_OPERATIONS: dict[str, Callable[..., object]] = {
    "add_batch_members": batches.add_members,
    "cancel_job": operations.cancel_job,
    "insert_event": events.insert_event,
    "save_schedule": schedules.save_schedule,
    "delete_schedules": schedules.delete_schedules,
}


class SolidAdapter(StoredAdapter, OutboxAdapter):
    """The default. Once it has stored a job, that job runs at least once."""

    name = "solid"
    ignores_redeliveries = True
    _is_checked = False

    @cached_property
    def engine(self) -> Engine:
        """The engine whose URL and connection arguments the queue's connections use."""
        return resolve_queue_engine(
            self.app_state.settings.database_uri,
            self.app_state.session.engine,
            self.app_state.app.instance_path,
        )

    @cached_property
    def transaction_support(self) -> TransactionSupport:  # type: ignore[override]
        """Jobs join the app's transaction if the queue is in the app's database."""
        is_shared = self.engine is self.app_state.session.engine
        return "same_transaction" if is_shared else "outbox"

    @cached_property
    def has_single_writer(self) -> bool:  # type: ignore[override]
        """Whether the queue is in the app's own SQLite file."""
        return self.transaction_support == "same_transaction" and not self.store.dialect.is_server

    @cached_property
    def store(self) -> Store:
        """The queue's tables, in the database of `engine`."""
        if is_in_memory(self.engine.url):
            raise ConfigurationError(
                "No worker can reach a SQLite database in memory. Set JOBKIT_DATABASE_URI to a "
                "file or a server, or JOBKIT_QUEUE_ADAPTER to async."
            )
        store = Store(
            self.engine, self.app_state.now, self.app_state.settings.keep_finished_for != 0
        )
        store.find_current_limit = find_current_limit
        return store

    def check(self) -> None:
        if not self._is_checked:
            call_with_enqueue_errors(migrations.check_revision, self.store)
            self._is_checked = True

    def check_for_enqueue(self) -> None:
        try:
            self.check()
        except StoreError as error:
            if isinstance(error, SchemaError) or self.transaction_support != "outbox":
                raise

    def encode_operation(self, operation: partial[Any]) -> OutboxMessage:
        if operation.func == self.enqueue_batch:
            return OutboxMessage("add_batch_members", operation.args)
        (name,) = (name for name, value in OUTBOX_OPERATIONS.items() if value is operation.func)
        return OutboxMessage(name, operation.args[1:])

    def decode_arguments(self, name: str, arguments: Sequence[Any]) -> Sequence[Any]:
        if name == ENQUEUE:
            return super().decode_arguments(name, arguments)
        _, *types = get_type_hints(OUTBOX_OPERATIONS[name]).values()
        return [msgspec.convert(*pair) for pair in zip(arguments, types, strict=False)]

    def deliver(self, entry_id: str, messages: Sequence[OutboxMessage]) -> None:
        store = self.store

        def apply_messages(connection: Connection) -> None:
            for name, arguments in messages:
                if name == ENQUEUE:
                    outbox_receipts.insert_new_jobs(store, connection, *arguments)
                else:
                    OUTBOX_OPERATIONS[name](store, *arguments, connection)

        outbox_receipts.apply_once(store, entry_id, apply_messages)
        self.on_commit(messages[0].arguments[0] if is_enqueue_only(messages) else ())

    def is_outage(self, error: Exception) -> bool:
        is_rejection = isinstance(error.__cause__, exc.DataError | exc.IntegrityError)
        return isinstance(error, StoreError) and not is_rejection

    def prune_receipts(self, before: float) -> None:
        outbox_receipts.prune_receipts(self.store, before)

    def require(self, feature: Feature, required_by: str) -> None:
        needs_one_commit = feature == "transactional" or (
            feature == "chunks" and not self.app_state.session.is_missing
        )
        if needs_one_commit and self.transaction_support != "same_transaction":
            raise build_unsupported_error(self.name, feature, required_by)

    def work(self, options: WorkOptions) -> int:
        from jobkit.runtime.foreground import run_supervisor

        run_supervisor(self.runtime_context, options)
        return 0

    def work_in_background(self) -> None:
        """Start the in-process worker of `JOBKIT_RUN_WORKER`."""
        if not self._background.is_running:
            self._background.start()
            atexit.register(self._background.stop)

    @cached_property
    def _background(self) -> BackgroundSupervisor:
        from jobkit.config.work_options import WorkOptions
        from jobkit.runtime.background import BackgroundSupervisor
        from jobkit.runtime.foreground import build_supervisor

        # The development server's reloader waits for this process, so do not make it wait long.
        return BackgroundSupervisor(
            self.app_state.app,
            lambda: build_supervisor(self.runtime_context, WorkOptions(single_process=True)),
            lambda supervisor: supervisor.stop(immediately=self.app_state.settings.debug),
        )

    def close(self) -> None:
        if background := vars(self).get("_background"):
            background.stop()
            atexit.unregister(background.stop)
        self.flush_outbox()
        super().close()


def resolve_queue_engine(uri: str | None, app_engine: Engine | None, instance_path: str) -> Engine:
    if uri is None and app_engine:
        return app_engine
    try:
        url = make_url(uri or "sqlite:///jobkit.sqlite3")
        if (
            url.get_backend_name() == "sqlite"
            and not is_in_memory(url)
            and not url.query.get("uri")
        ):
            # As Flask-SQLAlchemy does. The current directory may differ between processes.
            url = url.set(database=str(Path(instance_path, url.database or "")))
        get_dialect(url.get_backend_name(), url.get_driver_name())  # Before the driver's import.
        return app_engine if app_engine and app_engine.url == url else create_engine(url)
    except ImportError as error:
        raise ConfigurationError(
            f"JOBKIT_DATABASE_URI needs the driver {error.name}. Install it, or change the URL."
        ) from error
    except exc.ArgumentError, ValueError:
        raise ConfigurationError(
            "JOBKIT_DATABASE_URI is not a SQLAlchemy URL, such as postgresql://user@host/database."
        ) from None
