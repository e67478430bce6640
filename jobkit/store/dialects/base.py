"""The operations that a dialect can override. The defaults use standard SQL."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate
from operator import attrgetter
from select import POLLIN, poll
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Executable,
    Insert,
    Integer,
    Select,
    Subquery,
    Table,
    Update,
    bindparam,
    case,
    delete,
    func,
    insert,
    literal_column,
    select,
    update,
)

from jobkit.payload import Payload
from jobkit.store.schema import AnySelect, Condition, history, jobs

if TYPE_CHECKING:
    from jobkit.store.connections import Store
    from jobkit.store.raw_connections import RawConnection

type Parameters = dict[str, Any]
type Changes = Mapping[str, Any]
type ColumnValues = Mapping[str, Sequence[Any]]
type Values = Collection[Any] | str  # A string names a bind parameter.
type HeadQuery = Callable[[ColumnElement[str]], AnySelect]
type Callback = Callable[[], None]
type PayloadReader = Callable[[Connection, Parameters], list[Payload]]
type ClaimFunction = Callable[[Store, Parameters], list[Payload]]
type ArchiveFunction = Callable[[Connection, Parameters], int]
# Inserts one row on a raw connection. If its second argument is true, it also notifies workers.
type RowWriter = Callable[[tuple[Any, ...], bool], int]

# Seconds. Store transactions run no user code, so only a frozen process is idle in one.
IDLE_TRANSACTION_TIMEOUT = 20

MAX_CLAIM_SIZE = 8_000_000  # Bytes of arguments.
_MAX_INLINE_ARGUMENTS_SIZE = 4000

_CLAIMED_FIELDS = Payload.__struct_fields__[: Payload.__struct_fields__.index("share_key")]
PAYLOAD_COLUMNS = [jobs.c["id" if name == "row" else name] for name in _CLAIMED_FIELDS]
ARCHIVED_COLUMNS = [column.name for column in history.c if column.name != "finished_at"]


class Listener:
    """Blocks until `wakeup_fd` is readable or a notification arrives."""

    #: Whether it reports every change, so that workers can poll less often.
    is_lossless = False

    def __init__(self, wakeup_fd: int) -> None:
        self._poll = poll()
        self._poll.register(wakeup_fd, POLLIN)

    def wait(self, timeout: float) -> list[str]:
        """Return the notifications received: a new job's queue name, or "" for any change."""
        self._poll.poll(timeout * 1000)
        return []

    def close(self) -> None:
        pass


class Dialect(ABC):
    begin: str
    begin_index_scans: str | None = None  # Starts a transaction whose plans avoid sorting.
    placeholder = "%s"
    has_atomic_archive = False  # Whether archiving is one statement and needs no transaction.
    can_lock_in_subquery = False  # Whether an UPDATE's subquery can lock rows of its table.
    is_server = True  # False for a database file, which has one writer at a time.

    @abstractmethod
    def configure(self, connection: RawConnection) -> None:
        """Put a new connection in autocommit mode and apply the store's settings, reversibly."""

    def find_busy_sessions(self, connection: RawConnection) -> set[int | None]:
        """Return the `session_id` of each connection that is executing a statement."""
        return set()

    def run_with_retries[*A, T](self, call: Callable[[*A], T], *args: *A) -> T:
        return call(*args)

    def build_in_clause(self, column: ColumnElement[Any], values: Values) -> Condition:
        return column.in_(bindparam(values, expanding=True) if isinstance(values, str) else values)

    def match_rows(self, rows: Values) -> Condition:
        return self.build_in_clause(jobs.c.id, rows)

    @abstractmethod
    def select_for_each(self, values: Sequence[str], select_head: HeadQuery) -> Subquery:
        """Combine the rows of `select_head(value)`: `id`, `priority` and `group_key`, the value."""

    def select_queue_heads(
        self, column: Column[str], values: Sequence[str], limit: int, *where: Condition
    ) -> Subquery:
        """Select `id`, `priority` and `group_key` of the first `limit` jobs for each value."""
        head = select(jobs.c.id, jobs.c.priority, column.label("group_key")).where(*where)
        head = head.order_by(jobs.c.priority, jobs.c.id).limit(limit)
        return self.select_for_each(values, lambda value: head.where(column == value))

    def filter_share_key(self, rows: AnySelect, key: ColumnElement[Any]) -> AnySelect:
        """Keep the rows of one share key, in the order of their ids."""
        # With `=`, the planner could filter the whole queue in the order of its ids.
        return rows.where(jobs.c.share_key.between(key, key)).order_by(jobs.c.share_key, jobs.c.id)

    def select_share_heads(self, *where: Condition) -> AnySelect:
        """Select the key, weight and id of the first job of each share key, in key order.

        It takes the bind parameters `after_key` and `limit`.
        """
        first = (
            select(jobs.c.id)
            .where(jobs.c.worker_id.is_(None), *where)
            .order_by(jobs.c.share_key, jobs.c.id)
            .limit(1)
        )
        head = jobs.alias("head")
        columns = select(head.c.share_key, head.c.share_weight, head.c.id)
        start = first.where(jobs.c.share_key > bindparam("after_key")).scalar_subquery()
        heads = columns.add_columns(literal_column("1", Integer).label("position"))
        keys = heads.where(head.c.id == start).cte("share_keys", recursive=True)
        following = first.where(jobs.c.share_key > keys.c.share_key).correlate(keys)
        keys = keys.union_all(
            columns.add_columns(keys.c.position + 1)
            .join_from(keys, head, head.c.id == following.scalar_subquery())
            .where(keys.c.position < bindparam("limit", type_=Integer))
        )
        return select(keys.c.share_key, keys.c.share_weight, keys.c.id)

    @abstractmethod
    def allocate_rows(self, connection: Connection, count: int) -> Sequence[int]:
        """Return `count` ascending row ids that no job has had or will get. Needs a transaction."""

    def map_rows(self, column: Column[int], mapping: dict[int, int]) -> ColumnElement[int]:
        """Build the expression `mapping[column]`."""
        return case(mapping, value=column)

    def try_renumber(self, connection: Connection, statement: Update) -> bool:
        """Execute an update of job row ids. Return False if it would have had to wait."""
        connection.execute(statement)
        return True

    def lock_rows(self, rows: AnySelect, index: str = "PRIMARY") -> AnySelect:
        """Lock the selected jobs, and skip those that another transaction has locked."""
        return rows.with_for_update(skip_locked=True)

    def add_idle_timeout(self, lock: Select[str]) -> AnySelect:
        """Make the server end the transaction that executes `lock` if it stays idle."""
        return lock

    def insert_many(self, connection: Connection, table: Table, columns: ColumnValues) -> None:
        """Insert rows in order. `columns` maps each column name to its values."""
        rows = zip(*columns.values(), strict=True)
        connection.execute(insert(table), [dict(zip(columns, row, strict=True)) for row in rows])

    def execute_pipelined(self, connection: Connection, write: Callback) -> Callback | None:
        """Call `write`. If it was pipelined, return a function that waits for the results."""
        write()
        return None

    @abstractmethod
    def insert_if_absent(self, table: Table) -> Insert: ...

    def try_insert(self, connection: Connection, table: Table, row: Mapping[str, Any]) -> bool:
        """Insert `row` unless its key exists. Return whether it was inserted."""
        statement = self.insert_if_absent(table).execution_options(preserve_rowcount=True)
        return connection.execute(statement, row).rowcount > 0

    def build_writer(
        self, store: Store, connection: RawConnection, columns: Sequence[str]
    ) -> RowWriter:
        placeholders = ", ".join([self.placeholder] * len(columns))
        statement = f"INSERT INTO {jobs.name} ({', '.join(columns)}) VALUES ({placeholders})"
        execute = connection.driver.cursor().execute

        def write(row: tuple[Any, ...], notify: bool) -> int:
            execute(statement, row)
            if notify:
                self.notify_workers(store)
            return 1

        return write

    def build_statement_writer(
        self, store: Store, connection: RawConnection, statement: Insert
    ) -> RowWriter:
        paramstyle = "qmark" if self.placeholder == "?" else "format"
        sql, cursor = compile_positional(store, statement, paramstyle), connection.driver.cursor()

        def write(row: tuple[Any, ...], _notify: bool) -> int:
            cursor.execute(sql, row)
            return int(cursor.rowcount)

        return write

    def build_payload_reader(self, rows: AnySelect) -> PayloadReader:
        return lambda connection, params: [
            Payload(*row) for row in connection.execute(rows, params)
        ]

    def build_claim_function(self, candidates: AnySelect, changes: Changes) -> ClaimFunction:
        """Return a function that updates the locked `candidates` and returns their payloads.

        It stops after the job whose arguments bring the total to `MAX_CLAIM_SIZE`.
        """
        is_small = self.build_byte_length(jobs.c.arguments) <= _MAX_INLINE_ARGUMENTS_SIZE
        arguments = case((is_small, jobs.c.arguments), else_="")
        columns = (arguments if c is jobs.c.arguments else c for c in PAYLOAD_COLUMNS)
        read_payloads = self.build_payload_reader(candidates.with_only_columns(*columns))
        statement = update(jobs).where(self.match_rows("claimed_rows")).values(changes)

        def claim(store: Store, params: Parameters) -> list[Payload]:
            with store.transaction() as connection:
                if payloads := read_payloads(connection, params):
                    if not all(map(attrgetter("arguments"), payloads)):
                        payloads = self._load_large_arguments(connection, payloads)
                    claimed_rows = [payload.row for payload in payloads]
                    connection.execute(statement, {**params, "claimed_rows": claimed_rows})
                return payloads

        return claim

    def build_byte_length(self, column: Column[str]) -> ColumnElement[int]:
        return func.octet_length(column)

    def _load_large_arguments(
        self, connection: Connection, payloads: list[Payload]
    ) -> list[Payload]:
        """Return the prefix of `payloads` that fits in a claim, with their arguments."""

        def read_omitted(column: ColumnElement[Any]) -> dict[int, Any]:
            rows = [payload.row for payload in payloads if not payload.arguments]
            query = select(jobs.c.id, column).where(self.match_rows(rows))
            return dict(connection.execute(query).all())

        sizes = read_omitted(self.build_byte_length(jobs.c.arguments))
        totals = accumulate(sizes.get(payload.row, len(payload.arguments)) for payload in payloads)
        payloads = payloads[: bisect_left([*totals], MAX_CLAIM_SIZE) + 1]
        arguments = read_omitted(jobs.c.arguments)
        for payload in payloads:
            payload.arguments = arguments.get(payload.row, payload.arguments)
        return payloads

    def build_archive_function(
        self, candidates: AnySelect, changes: Changes | None
    ) -> ArchiveFunction:
        """Return a function that deletes the locked `candidates` and returns the row count.

        Unless `changes` is None, it copies them to the history with `changes` applied.
        """
        condition = self.match_rows("archived_rows")
        statements = self._build_archive_statements(condition, changes)

        def archive(connection: Connection, params: Parameters) -> int:
            if ids := connection.scalars(candidates, params).all():
                for statement in statements:
                    connection.execute(statement, {**params, "archived_rows": ids})
            return len(ids)

        return archive

    def _build_archive_statements(
        self, condition: Condition, changes: Changes | None
    ) -> list[Executable]:
        delete_statement = delete(jobs).where(condition)
        if changes is None:
            return [delete_statement]
        values = {name: jobs.c[name] for name in ARCHIVED_COLUMNS} | dict(changes)
        copy = insert(history).from_select(list(values), select(*values.values()).where(condition))
        return [copy, delete_statement]

    def select_queues(self, state: ColumnElement[str]) -> Select[str]:
        """Select each queue that has a job in `state`, with one index lookup per queue."""
        ready = jobs.c.state == state
        first = select(jobs.c.queue).where(ready).order_by(jobs.c.queue).limit(1)
        queues = select(first.scalar_subquery().label("queue")).cte(recursive=True)
        next_queue = first.where(jobs.c.queue > queues.c.queue).scalar_subquery()
        queues = queues.union_all(select(next_queue).where(queues.c.queue.is_not(None)))
        return select(queues.c.queue).where(queues.c.queue.is_not(None))

    def notify_workers(self, store: Store) -> None:  # noqa: B027  # By default, workers poll.
        """Wake idle workers in other processes."""

    def create_listener(self, store: Store, wakeup_fd: int) -> Listener:
        return Listener(wakeup_fd)


def set_attributes(connection: RawConnection, **values: object) -> None:
    """Set attributes of the driver's connection until it is closed."""
    for name, value in values.items():
        connection.cleanup.callback(
            setattr, connection.driver, name, getattr(connection.driver, name)
        )
        setattr(connection.driver, name, value)


def compile_positional(store: Store, statement: Insert, paramstyle: str) -> str:
    dialect_class: Any = type(store.engine.dialect)
    return str(statement.compile(dialect=dialect_class(paramstyle=paramstyle)))
