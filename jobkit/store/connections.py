"""The store's connections. They use autocommit mode, so none is idle in a transaction."""

import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any, cast
from weakref import WeakSet

from sqlalchemy import (
    URL,
    ClauseElement,
    Connection,
    Engine,
    Insert,
    NullPool,
    create_engine,
    exc,
)
from sqlalchemy.sql.compiler import SQLCompiler

from jobkit.errors import StoreError
from jobkit.orm.transient_errors import is_data_error, is_read_only_error
from jobkit.payload import Limit, to_json
from jobkit.store.default_schema import find_table_schema, use_schema
from jobkit.store.dialects import get_dialect
from jobkit.store.dialects.base import RowWriter
from jobkit.store.engine import create_store_engine, get_raw_connection
from jobkit.store.precompiled import build_row_insert
from jobkit.store.raw_connections import Connector, RawConnection
from jobkit.store.schema import jobs
from jobkit.store.watchdog import watchdog
from jobkit.utils.text import describe_driver_error

# Notifications are throttled, because PostgreSQL serializes the commits that send one. A worker
# polls again shortly after each notification, which finds the jobs that sent none.
NOTIFY_INTERVAL = 0.01
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")

# A connection outside the pool, with a writer for each statement that it has executed.
type _WriterConnection = tuple[RawConnection, dict[object, RowWriter]]

_stores: WeakSet[Store] = WeakSet()
_inherited: list[object] = []


class Store:
    """One queue database. The other modules of this package are its operations."""

    def __init__(
        self, template: Engine | None, now: Callable[[], float], keep_finished: bool
    ) -> None:
        """Use the connect arguments and events of `template`. If it is None, run in memory."""
        self.now = now
        self.keeps_finished = keep_finished
        self.in_memory = template is None
        self.url = template.url if template else URL.create("sqlite")
        self.dialect = get_dialect(self.url.get_backend_name(), self.url.get_driver_name())
        #: Wake the workers of this process.
        self.notify_callbacks: list[Callable[[], None]] = []
        #: Maps a job's class, stored limit and enqueue time to the limit that applies now.
        self.find_current_limit: Callable[[str, Limit, float], Limit] = lambda _, limit, __: limit
        self._writer_connections: list[_WriterConnection] = []
        self._pid = os.getpid()
        self._notified_at = 0.0
        self._compiled: dict[ClauseElement, tuple[str, dict[str, Any], list[str] | None]] = {}
        self.connector = Connector(template or _create_memory_engine(), self.dialect)
        self.driver_error = self.connector.driver_error
        # All threads share the one in-memory connection.
        self._connection_lock: AbstractContextManager[Any] = (
            nullcontext() if template else threading.RLock()
        )
        self.engine = create_store_engine(self.url, self.connector, is_shared=self.in_memory)
        _stores.add(self)

    @property
    def supports_unicode(self) -> bool:
        return self.connector.supports_unicode

    @property
    def max_statement_size(self) -> float:
        return self.connector.max_statement_size

    def __str__(self) -> str:
        return "memory" if self.in_memory else str(self.url.set(query={}))

    @cached_property
    def schema(self) -> str | None:
        """The schema of the tables that workers read. The app's connection may select another."""
        if not self.dialect.is_server:
            return None
        with self.connect() as connection:
            return find_table_schema(connection, jobs.name)

    @contextmanager
    def connect(self, app_connection: Connection | None = None) -> Iterator[Connection]:
        """Yield `app_connection`, or else a pooled one. Driver errors become `StoreError`."""
        self._detect_fork()
        try:
            if app_connection and app_connection.engine is self.engine:
                yield app_connection
            elif app_connection:
                with use_schema(app_connection, self.schema) as connection:
                    yield connection
            else:
                with self._connection_lock, self.engine.connect() as connection:
                    yield connection
        except (exc.DBAPIError, self.driver_error, UnicodeEncodeError) as error:
            raise self.handle_error(error) from error

    @contextmanager
    def convert_errors(self, app_connection: Connection) -> Iterator[Connection]:
        """Like `connect`, for statements that name their schema."""
        try:
            yield app_connection
        except (exc.DBAPIError, UnicodeEncodeError) as error:
            raise self.handle_error(error) from error

    @contextmanager
    def transaction(self, app_connection: Connection | None = None) -> Iterator[Connection]:
        with (
            self.connect(app_connection) as connection,
            nullcontext() if app_connection else self.atomic(connection),
        ):
            yield connection

    @contextmanager
    def atomic(self, connection: Connection, begin: str | None = None) -> Iterator[None]:
        try:
            connection.exec_driver_sql(begin or self.dialect.begin)
            yield
            connection.exec_driver_sql("COMMIT")
        except BaseException:
            with suppress(exc.SQLAlchemyError):
                connection.exec_driver_sql("ROLLBACK")
            raise

    @contextmanager
    def connect_for_index_scans(self) -> Iterator[Connection]:
        """For reads that must follow the order of an index, whatever the statistics say."""
        begin = self.dialect.begin_index_scans
        with (
            self.connect() as connection,
            self.atomic(connection, begin) if begin else nullcontext(),
        ):
            yield connection

    def fetch(self, statement: ClauseElement, params: Mapping[str, Any]) -> Sequence[Sequence[Any]]:
        """Execute `statement` directly on the driver. A list parameter is sent as JSON.

        For idle workers: with cold CPU caches, SQLAlchemy's overhead equals the query's duration.
        """
        if statement not in self._compiled:
            compiled = cast("SQLCompiler", statement.compile(self.engine))
            self._compiled[statement] = str(compiled), compiled.params, compiled.positiontup
        sql, defaults, positions = self._compiled[statement]
        values = defaults | {
            name: to_json(v) if type(v) is list else v for name, v in params.items()
        }
        self._detect_fork()
        try:
            with self._connection_lock, closing(self.engine.raw_connection()) as connection:
                rows: Sequence[Sequence[Any]] = get_raw_connection(connection).query(
                    sql, [values[name] for name in positions] if positions else values
                )
                return rows
        except (self.driver_error, UnicodeEncodeError) as error:
            raise self.handle_error(error) from error

    def write_row(self, columns: tuple[str, ...], row: tuple[Any, ...]) -> None:
        """Insert one job directly on the driver, on a reserved connection."""
        if self.in_memory:  # It has only one connection.
            self.fetch(build_row_insert(jobs, columns), dict(zip(columns, row, strict=True)))
            self.notify_workers()
        else:
            self._write_reserved(columns, self.dialect.build_writer, row, self.should_notify())

    def write_prepared(self, statement: Insert, row: tuple[Any, ...]) -> int:
        """Like `write_row`, for any statement. Return the number of rows that it wrote.

        `row` has a value for each of its parameters, in their order in the SQL text.
        """
        return self._write_reserved(statement, self.dialect.build_statement_writer, row, False)

    def _write_reserved[K](
        self,
        key: K,
        build_writer: Callable[[Store, RawConnection, K], RowWriter],
        row: tuple[Any, ...],
        notify: bool,
    ) -> int:
        self._detect_fork()
        connection = None
        try:
            try:
                connection, writers = self._writer_connections.pop()
            except IndexError:
                connection, writers = self.connector.connect(), {}
            if (write := writers.get(key)) is None:
                write = writers[key] = build_writer(self, connection, key)
            row_count = connection.run(write, row, notify)
        except BaseException as error:
            if connection:
                connection.close()
            if isinstance(error, self.driver_error | UnicodeEncodeError):
                raise self.handle_error(error) from error
            raise
        self._writer_connections.append((connection, writers))
        return row_count

    def escape_json(self, text: str) -> str:
        """Return equivalent JSON that the database's encoding accepts."""
        if self.supports_unicode:
            return text
        return _NON_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)

    def handle_error(self, error: BaseException) -> StoreError:
        """Drop the connections that `error` makes suspect, and return its `StoreError`."""
        if not is_data_error(error):
            self.disconnect()
        if is_read_only_error(error):  # After a failover, the old primary can still be reachable.
            self.connector.renew_app_pool()
        return self.wrap_error(error)

    def wrap_error(self, error: BaseException) -> StoreError:
        reason = describe_driver_error(error)
        if is_data_error(error):
            return StoreError(f"The queue's database {self} rejected a value: {reason}.")
        return StoreError(
            f"The queue's database {self} is not available: {reason}. "
            "Check that it is running and that its URL is correct."
        )

    def open_raw_connection(self) -> RawConnection:
        """Open a connection outside the pool. The caller closes it."""
        try:
            return self.connector.connect()
        except self.driver_error as error:
            raise self.wrap_error(error) from error

    def should_notify(self) -> bool:
        for callback in self.notify_callbacks:
            callback()
        now = time.monotonic()
        if now - self._notified_at < NOTIFY_INTERVAL:
            return False
        self._notified_at = now
        return True

    def notify_workers(self) -> None:
        """Wake idle workers. They also poll, so a failed notification only delays them."""
        if self.should_notify():
            with suppress(StoreError):
                self.dialect.notify_workers(self)

    def disconnect(self) -> None:
        """Close the idle connections. The store reconnects on demand."""
        self._detect_fork()
        if not self.in_memory:
            self.engine.dispose()
        with suppress(IndexError):
            while True:
                self._writer_connections.pop()[0].close()

    def close(self) -> None:
        self.disconnect()
        with self._connection_lock:
            self.engine.dispose()

    def _detect_fork(self) -> None:
        """Not in a fork hook: uWSGI forks without calling Python's hooks."""
        if self._pid == os.getpid():
            return
        self._pid = os.getpid()
        watchdog.reset_after_fork()
        # The parent uses these connections, and even closing one here can harm it.
        _inherited.append((self.engine.pool, self._writer_connections))
        self._writer_connections = []
        if not self.in_memory:
            self.engine.dispose(close=False)


def _create_memory_engine() -> Engine:
    return create_engine("sqlite://", poolclass=NullPool, connect_args={"check_same_thread": False})


def _disconnect_before_fork() -> None:
    # Closed in the parent: a child cannot safely use, or even close, an inherited SQLite handle.
    for store in _stores:
        store.disconnect()
    watchdog.stop()  # Forking is safe only in a process that has one thread.


def _reset_after_fork() -> None:
    watchdog.reset_after_fork()
    for store in _stores:
        store.notify_callbacks.clear()


os.register_at_fork(
    before=_disconnect_before_fork, after_in_parent=watchdog.start, after_in_child=_reset_after_fork
)
