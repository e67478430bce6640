"""SQLite 3.35 or later, in WAL mode.

The driver releases the GIL for each row, and reacquiring it from a busy job thread is slow.
So sets of rows are sent and returned as one JSON value.
"""

import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Insert,
    LargeBinary,
    Subquery,
    Table,
    TableValuedAlias,
    bindparam,
    cast,
    func,
    insert,
    select,
)

from jobkit.store.dialects.base import (
    ArchiveFunction,
    Changes,
    ColumnValues,
    Dialect,
    HeadQuery,
    Listener,
    PayloadReader,
    Values,
    set_attributes,
)
from jobkit.store.dialects.json_arrays import (
    bind_json_array,
    decode_payloads,
    pack_payload_columns,
    split_constants,
)
from jobkit.store.dialects.sqlite_wakeups import FileWatcher, send_wakeup
from jobkit.store.raw_connections import RawConnection
from jobkit.store.schema import AnySelect, Condition, jobs

if TYPE_CHECKING:
    from jobkit.store.connections import Store

BUSY_TIMEOUT = 30
# Above this mean size, escaping arguments into one JSON array costs more than binding each.
_MAX_JSON_ARGUMENTS_SIZE = 2000
_MIN_BUSY_DELAY, _MAX_BUSY_DELAY = 0.0002, 0.025


class SQLite(Dialect):
    # A deferred transaction that has read cannot wait for the write lock; it fails at once.
    begin = "BEGIN IMMEDIATE"
    placeholder = "?"
    is_server = False

    def configure(self, connection: RawConnection) -> None:
        set_attributes(connection, isolation_level=None, autocommit=True)
        [(previous,)] = connection.query("PRAGMA busy_timeout")
        connection.cleanup.callback(connection.query, f"PRAGMA busy_timeout = {previous}")
        connection.query("PRAGMA busy_timeout = 0")
        # WAL mode is persistent. If a concurrent writer prevents it, a later connection sets it.
        with suppress(sqlite3.OperationalError):
            connection.driver.execute("PRAGMA journal_mode = WAL")

    def run_with_retries[*A, T](self, call: Callable[[*A], T], *args: *A) -> T:
        """Wait for the write lock in `time.sleep`: SQLite's busy handler would block gevent."""
        delay, total_delay = _MIN_BUSY_DELAY, 0.0
        while True:
            try:
                return call(*args)
            except sqlite3.OperationalError as error:
                is_busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not is_busy or total_delay > BUSY_TIMEOUT:
                    raise
            time.sleep(delay)
            delay, total_delay = min(2 * delay, _MAX_BUSY_DELAY), total_delay + delay

    def build_in_clause(self, column: ColumnElement[Any], values: Values) -> Condition:
        return column.in_(select(_unnest(values).c.value))

    def select_for_each(self, values: Sequence[str], select_head: HeadQuery) -> Subquery:
        keys, matches = _unnest(values), jobs.alias()
        head = select_head(keys.c.value).with_only_columns(jobs.c.id)
        joined = keys.join(matches, matches.c.id.in_(head.correlate(keys)))
        return (
            select(matches.c.id, matches.c.priority, keys.c.value.label("group_key"))
            .select_from(joined)
            .subquery()
        )

    def allocate_rows(self, connection: Connection, count: int) -> Sequence[int]:
        advance = "UPDATE sqlite_sequence SET seq = seq + ? WHERE name = ? RETURNING seq"
        last_row = connection.exec_driver_sql(advance, (count, jobs.name)).scalar_one()
        return range(last_row - count + 1, last_row + 1)

    def map_rows(self, column: Column[int], mapping: dict[int, int]) -> ColumnElement[int]:
        return func.json_extract(bind_json_array(mapping), func.printf("$.%d", column))

    def insert_many(self, connection: Connection, table: Table, columns: ColumnValues) -> None:
        arguments = columns.get("arguments", ())
        if sum(map(len, arguments)) > _MAX_JSON_ARGUMENTS_SIZE * len(arguments):
            _insert_values(connection, table, columns)
            return
        constants, varying = split_constants(columns)
        params = {f"constant_{name}": value for name, value in constants.items()}
        params["rows"] = list(zip(*varying.values(), strict=True))
        connection.execute(_build_insert(table, tuple(constants), tuple(varying)), params)

    def insert_if_absent(self, table: Table) -> Insert:
        return insert(table).prefix_with("OR IGNORE")

    def build_byte_length(self, column: Column[str]) -> ColumnElement[int]:
        return func.length(cast(column, LargeBinary))

    def build_payload_reader(self, rows: AnySelect) -> PayloadReader:
        columns = pack_payload_columns([*rows.subquery().c], func.json_array)
        as_json = select(*map(func.json_group_array, columns))
        return lambda connection, params: decode_payloads(connection.execute(as_json, params).one())

    def build_archive_function(
        self, candidates: AnySelect, changes: Changes | None
    ) -> ArchiveFunction:
        # The transaction holds the database's write lock, so it needs no row locks.
        assert candidates.whereclause is not None
        statements = self._build_archive_statements(candidates.whereclause, changes)
        return lambda connection, params: [
            connection.execute(statement, params).rowcount for statement in statements
        ][-1]

    def notify_workers(self, store: Store) -> None:
        if not store.in_memory:
            send_wakeup(store)

    def create_listener(self, store: Store, wakeup_fd: int) -> Listener:
        return Listener(wakeup_fd) if store.in_memory else FileWatcher(store, wakeup_fd)


def _insert_values(connection: Connection, table: Table, columns: ColumnValues) -> None:
    """One statement, because in autocommit mode `executemany` would commit each row."""
    rows = list(zip(*columns.values(), strict=True))
    names = ", ".join(f'"{name}"' for name in columns)
    values = ", ".join([f"({', '.join('?' * len(columns))})"] * len(rows))
    statement = f"INSERT INTO {table.name} ({names}) VALUES {values}"
    connection.exec_driver_sql(statement, tuple(chain.from_iterable(rows)))


def _unnest(values: Values) -> TableValuedAlias:
    return func.json_each(bind_json_array(values)).table_valued("value")


@cache
def _build_insert(table: Table, constants: tuple[str, ...], varying: tuple[str, ...]) -> Insert:
    row = _unnest("rows").c.value
    values: AnySelect = select(
        *(bindparam(f"constant_{name}") for name in constants),
        *(func.json_extract(row, f"$[{index}]") for index in range(len(varying))),
    )
    return insert(table).from_select([*constants, *varying], values)
