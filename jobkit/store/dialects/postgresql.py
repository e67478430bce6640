"""PostgreSQL. With psycopg it also has notifications and a prepared single-row insert."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Insert,
    Select,
    Subquery,
    Table,
    Text,
    any_,
    bindparam,
    cast,
    delete,
    func,
    insert,
    literal_column,
    select,
    text,
    true,
    update,
)
from sqlalchemy.dialects import postgresql

from jobkit.store.dialects.base import (
    ARCHIVED_COLUMNS,
    IDLE_TRANSACTION_TIMEOUT,
    MAX_CLAIM_SIZE,
    PAYLOAD_COLUMNS,
    ArchiveFunction,
    Callback,
    Changes,
    ClaimFunction,
    ColumnValues,
    Dialect,
    HeadQuery,
    Listener,
    RowWriter,
    Values,
    compile_positional,
    set_attributes,
)
from jobkit.store.dialects.json_arrays import (
    bind_json_array,
    decode_payloads,
    pack_payload_columns,
    split_constants,
)
from jobkit.store.dialects.libpq import (
    NOTIFY_CLAUSE,
    NotificationListener,
    build_prepared_writer,
    flush_output,
)
from jobkit.store.engine import get_raw_connection
from jobkit.store.raw_connections import RawConnection
from jobkit.store.schema import AnySelect, Condition, history, jobs
from jobkit.store.sockets import DriverSocket

if TYPE_CHECKING:
    from jobkit.store.connections import Store

_CTID: ColumnElement[Any] = literal_column(f"{jobs.name}.ctid")
_SESSION_SETTINGS = {
    # The jobs table can grow from empty to millions of rows between two ANALYZE runs. These keep
    # the planner on index scans, whatever its statistics say.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "default_transaction_isolation": "read committed",
    "idle_in_transaction_session_timeout": f"{IDLE_TRANSACTION_TIMEOUT}s",
    "extra_float_digits": "3",  # Timestamps that are read must equal the stored ones.
}
_GET_SETTINGS = ", ".join(f"current_setting('{name}')" for name in _SESSION_SETTINGS)
_SET_SETTINGS = "SELECT " + ", ".join(
    f"set_config('{name}', %s, false)" for name in _SESSION_SETTINGS
)
_BUSY_SESSIONS = """
    SELECT pid, strpos(query, 'jobkit') > 0 AND query_start < now() - interval '1 second'
    FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event IS DISTINCT FROM 'ClientRead'
"""


class PostgreSQL(Dialect):
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    begin_index_scans = (
        f"{begin}; SET LOCAL enable_sort = off; SET LOCAL enable_incremental_sort = off"
    )
    has_atomic_archive = can_lock_in_subquery = True

    def configure(self, connection: RawConnection) -> None:
        driver = connection.driver
        connection.socket = DriverSocket(driver.fileno())
        connection.socket.enable_keepalive()
        set_attributes(connection, isolation_level=None, autocommit=True)
        [(pid, *settings)] = connection.query(f"SELECT pg_backend_pid(), {_GET_SETTINGS}")
        encodings = map(driver.info.parameter_status, ("server_encoding", "client_encoding"))
        connection.connector.supports_unicode = {*encodings} <= {"UTF8", "UNICODE"}
        # A pooler reports a synthetic pid. Its sessions are shared, so they get no settings.
        if pid == driver.info.backend_pid:
            connection.session_id = pid
            connection.cleanup.callback(connection.query, _SET_SETTINGS, settings)
            connection.query(_SET_SETTINGS, [*_SESSION_SETTINGS.values()])
        elif _is_psycopg(driver):
            set_attributes(connection, prepare_threshold=None)

    def find_busy_sessions(self, connection: RawConnection) -> set[int | None]:
        sessions = dict(connection.query(_BUSY_SESSIONS))
        # Behind a pooler, any slow statement on jobkit's tables can be the one in question.
        return {*sessions, None} if any(sessions.values()) else {*sessions}

    def build_in_clause(self, column: ColumnElement[Any], values: Values) -> Condition:
        return _match_array(column, select(_unnest(values, column)))

    def select_for_each(self, values: Sequence[str], select_head: HeadQuery) -> Subquery:
        keys = select(_unnest(values, jobs.c.queue).label("value")).subquery()
        head = select_head(keys.c.value).correlate(keys).lateral()
        return select(head).select_from(keys.join(head, true())).subquery()

    def allocate_rows(self, connection: Connection, count: int) -> Sequence[int]:
        next_id = func.nextval(func.pg_get_serial_sequence(jobs.name, "id"))
        return sorted(
            connection.scalars(select(next_id).select_from(func.generate_series(1, count)))
        )

    def map_rows(self, column: Column[int], mapping: dict[int, int]) -> ColumnElement[int]:
        # The subquery parses the JSON once.
        parsed = select(cast(cast(bind_json_array(mapping), Text), postgresql.JSONB))
        return cast(parsed.scalar_subquery().op("->>")(cast(column, Text)), column.type)

    def add_idle_timeout(self, lock: Select[str]) -> AnySelect:
        # Transaction-local, so that it also applies behind a pooler.
        setting = ("idle_in_transaction_session_timeout", f"{IDLE_TRANSACTION_TIMEOUT}s")
        return lock.add_columns(func.set_config(*setting, true()))

    def insert_many(self, connection: Connection, table: Table, columns: ColumnValues) -> None:
        constants, varying = split_constants(columns)
        params = {f"all_{name}": value for name, value in (constants | varying).items()}
        connection.execute(_build_insert(table, tuple(constants), tuple(varying)), params)

    def execute_pipelined(self, connection: Connection, write: Callback) -> Callback | None:
        raw_connection = get_raw_connection(connection.connection)
        driver = raw_connection.driver
        if not _is_psycopg(driver):
            return super().execute_pipelined(connection, write)
        pipeline = ExitStack()
        with ExitStack() as on_error:
            on_error.push(lambda *error: raw_connection.run(pipeline.__exit__, *error))
            pipeline.enter_context(driver.pipeline())
            write()
            raw_connection.run(flush_output, driver.pgconn)  # Or COMMIT can stay in libpq's buffer.
            on_error.pop_all()
        return partial(raw_connection.run, pipeline.close)

    def insert_if_absent(self, table: Table) -> Insert:
        return postgresql.insert(table).on_conflict_do_nothing()

    def build_writer(
        self, store: Store, connection: RawConnection, columns: Sequence[str]
    ) -> RowWriter:
        insert_prefix = f"INSERT INTO {jobs.name} ({', '.join(columns)}) VALUES"
        if _has_own_psycopg_session(connection):
            placeholders = ", ".join(f"${index + 1}" for index in range(len(columns)))
            return build_prepared_writer(
                connection, f"{insert_prefix} ({placeholders})", NOTIFY_CLAUSE
            )
        statement = f"{insert_prefix} ({', '.join(['%s'] * len(columns))})"
        variants, cursor = (statement, f"{statement} {NOTIFY_CLAUSE}"), connection.driver.cursor()

        def write(row: tuple[Any, ...], notify: bool) -> int:
            cursor.execute(variants[notify], row)
            return 1

        return write

    def build_statement_writer(
        self, store: Store, connection: RawConnection, statement: Insert
    ) -> RowWriter:
        if not _has_own_psycopg_session(connection):
            return super().build_statement_writer(store, connection, statement)
        return build_prepared_writer(
            connection, compile_positional(store, statement, "numeric_dollar")
        )

    def build_claim_function(self, candidates: AnySelect, changes: Changes) -> ClaimFunction:
        size = self.build_byte_length(jobs.c.arguments).label("size")
        locked = candidates.with_only_columns(_CTID.label("address"), size).subquery()
        earlier_size = func.sum(locked.c.size).over(rows=(None, 0)) - locked.c.size
        sized = select(locked.c.address, earlier_size.label("earlier_size")).subquery()
        fitting = select(sized.c.address).where(sized.c.earlier_size < MAX_CLAIM_SIZE)
        claim_statement = update(jobs).where(_match_array(_CTID, fitting)).values(changes)
        columns = pack_payload_columns(PAYLOAD_COLUMNS, func.json_build_array)
        claimed = claim_statement.returning(*(column.label(None) for column in columns)).cte()
        statement = select(*(cast(func.json_agg(column), Text) for column in claimed.c))
        return lambda store, params: decode_payloads(store.fetch(statement, params)[0])

    def build_archive_function(
        self, candidates: AnySelect, changes: Changes | None
    ) -> ArchiveFunction:
        deletion = delete(jobs).where(_match_by_ctid(candidates))
        statement: Any = deletion
        if changes is not None:
            values = {name: jobs.c[name] for name in ARCHIVED_COLUMNS} | dict(changes)
            deleted = deletion.returning(
                *(value.label(name) for name, value in values.items())
            ).cte()
            copy = insert(history).from_select(list(values), select(deleted)).add_cte(deleted)
            statement = copy.execution_options(preserve_rowcount=True)
        return lambda connection, params: connection.execute(statement, params).rowcount

    def notify_workers(self, store: Store) -> None:
        with store.connect() as connection:
            connection.execute(text("NOTIFY jobkit"))

    def create_listener(self, store: Store, wakeup_fd: int) -> Listener:
        connection = store.open_raw_connection()
        if _has_own_psycopg_session(connection):
            return NotificationListener(store, connection, wakeup_fd)
        connection.close()
        return Listener(wakeup_fd)


def _has_own_psycopg_session(connection: RawConnection) -> bool:
    return _is_psycopg(connection.driver) and connection.driver.prepare_threshold is not None


def _is_psycopg(driver: Any) -> bool:
    return hasattr(driver, "pgconn")


def _unnest(values: Values, column: ColumnElement[Any]) -> ColumnElement[Any]:
    element = func.json_array_elements_text(
        cast(cast(bind_json_array(values), Text), postgresql.JSON)
    )
    return element if column.type.python_type is str else cast(element, column.type)


def _match_by_ctid(locked: AnySelect) -> Condition:
    """Match rows by `ctid`, which saves an index lookup. Concurrently updated rows are skipped."""
    return _match_array(_CTID, locked.with_only_columns(_CTID).select_from(jobs))


def _match_array(column: ColumnElement[Any], values: AnySelect) -> Condition:
    """Unlike IN, this executes its subquery exactly once and then looks up each value."""
    return column == any_(func.array(values.correlate(None).scalar_subquery()))


@cache
def _build_insert(table: Table, constants: tuple[str, ...], varying: tuple[str, ...]) -> Insert:
    values = select(  # Set-returning functions in one select list advance together.
        *(bindparam(f"all_{name}", type_=table.c[name].type) for name in constants),
        *(_unnest(f"all_{name}", table.c[name]) for name in varying),
    )
    return insert(table).from_select([*constants, *varying], values)
