"""MySQL 8 and MariaDB 10.6 or later, for SKIP LOCKED. They lack notifications, so workers poll."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Insert,
    Integer,
    Select,
    Subquery,
    Table,
    Update,
    bindparam,
    delete,
    exc,
    func,
    insert,
    literal_column,
    select,
    text,
)
from sqlalchemy.dialects import mysql

from jobkit.orm.transient_errors import get_error_code
from jobkit.store.dialects.base import (
    IDLE_TRANSACTION_TIMEOUT,
    Dialect,
    HeadQuery,
)
from jobkit.store.raw_connections import RawConnection
from jobkit.store.schema import AnySelect, Condition, jobs
from jobkit.store.sockets import DriverSocket
from jobkit.utils.ids import generate_id

_SQL = mysql.dialect(paramstyle="named")
# `sql_safe_updates` forces writes to use an index: a table scan would wait for unrelated row locks.
_COMMON_SETTINGS = {"autocommit": 1, "sql_safe_updates": 1}
_MARIADB_SETTINGS = _COMMON_SETTINGS | {
    "in_predicate_conversion_threshold": 0,  # Keeps long IN lists as index lookups.
    "idle_transaction_timeout": IDLE_TRANSACTION_TIMEOUT,
}
_MYSQL_SETTINGS = _COMMON_SETTINGS | {
    # MySQL has only a session idle timeout. The pool replaces closed connections.
    "wait_timeout": 3 * IDLE_TRANSACTION_TIMEOUT,
}
_MARIADB_NO_WAIT = "/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */"  # MySQL ignores it.
_LOCK_TIMEOUT_CODE = 1205
_PLACEHOLDER = {
    **dict.fromkeys(("job_class", "queue", "state", "arguments"), ""),
    **dict.fromkeys(("priority", "enqueued_at"), 0),
}


class MySQL(Dialect):
    begin = "START TRANSACTION"

    def configure(self, connection: RawConnection) -> None:
        driver, connector = connection.driver, connection.connector
        if client_socket := getattr(driver, "_sock", None):  # PyMySQL only.
            connection.socket = DriverSocket(client_socket.fileno())
            connection.socket.enable_keepalive()
        [(connection.session_id, version, charset, max_packet_size)] = connection.query(
            "SELECT CONNECTION_ID(), VERSION(), @@character_set_connection, @@max_allowed_packet"
        )
        connector.supports_unicode = charset == "utf8mb4"
        connector.max_statement_size = max_packet_size
        is_mariadb = "MariaDB" in version
        isolation = "tx_isolation" if is_mariadb and version < "11.1" else "transaction_isolation"
        # Under REPEATABLE READ, an open claim would hold gap locks that block enqueues.
        settings = (_MARIADB_SETTINGS if is_mariadb else _MYSQL_SETTINGS) | {
            isolation: "READ-COMMITTED"
        }
        [previous] = connection.query("SELECT " + ", ".join(f"@@{name}" for name in settings))
        assignment = "SET SESSION " + ", ".join(f"{name} = %s" for name in settings)
        connection.cleanup.callback(connection.query, assignment, tuple(previous))
        connection.query(assignment, tuple(settings.values()))

    def find_busy_sessions(self, connection: RawConnection) -> set[int | None]:
        query = "SELECT id FROM information_schema.processlist WHERE command <> 'Sleep'"
        return {session_id for (session_id,) in connection.query(query)}

    def select_for_each(self, values: Sequence[str], select_head: HeadQuery) -> Subquery:
        # MariaDB has no LATERAL. Compiling each branch would take longer than the query.
        compiled = (head := select_head(literal_column(":value"))).compile(dialect=_SQL)
        branch = str(compiled)
        params = {f"value{index}": value for index, value in enumerate(values)}
        union = " UNION ALL ".join(f"({branch.replace(':value', f':{name}')})" for name in params)
        statement = text(union).bindparams(**params, **compiled.params)
        return statement.columns(*head.selected_columns).subquery()

    def filter_share_key(self, rows: AnySelect, key: ColumnElement[Any]) -> AnySelect:
        # With `share_key` in the order, MariaDB would sort all of the key's rows.
        rows = rows.with_hint(jobs, "FORCE INDEX (jobkit_jobs_fair)")
        return rows.where(jobs.c.share_key == key).order_by(jobs.c.id)

    def select_share_heads(self, *where: Condition) -> AnySelect:
        # The optimizer executes this grouping as a loose index scan.
        group = (jobs.c.state, jobs.c.queue, jobs.c.priority, jobs.c.share_key)
        first = select(*group, func.min(jobs.c.id).label("id"))
        first = (
            first.where(jobs.c.share_key > bindparam("after_key"), *where)
            .group_by(*group)
            .order_by(*group)
        )
        heads = first.limit(bindparam("limit", type_=Integer)).subquery()
        return select(jobs.c.share_key, jobs.c.share_weight, jobs.c.id).where(
            jobs.c.id == heads.c.id
        )

    def allocate_rows(self, connection: Connection, count: int) -> Sequence[int]:
        # Only an insert advances AUTO_INCREMENT. No other transaction sees these rows.
        job_ids = [generate_id() for _ in range(count)]
        connection.execute(insert(jobs), [_PLACEHOLDER | {"job_id": job_id} for job_id in job_ids])
        rows = sorted(connection.scalars(select(jobs.c.id).where(jobs.c.job_id.in_(job_ids))))
        connection.execute(delete(jobs).where(self.match_rows(rows)))
        return rows

    def try_renumber(self, connection: Connection, statement: Update) -> bool:
        # MariaDB's duplicate check locks the next `job_id`, which may be the app's uncommitted job.
        # It would wait for that with the table's AUTO-INC lock, which every enqueue needs.
        sql = statement.compile(connection, compile_kwargs={"literal_binds": True})
        try:
            connection.exec_driver_sql(f"{_MARIADB_NO_WAIT} {sql}")
        except exc.DBAPIError as error:
            is_timeout = get_error_code(error.orig or error) == _LOCK_TIMEOUT_CODE
            # Under `innodb_rollback_on_timeout`, the error has ended the transaction.
            if not (is_timeout and connection.scalar(text("SELECT 0 /*M! + @@in_transaction */"))):
                raise
            return False
        return True

    def insert_if_absent(self, table: Table) -> Insert:
        # INSERT IGNORE takes a shared lock, so two transactions that then update would deadlock.
        return mysql.insert(table).on_duplicate_key_update({c.name: c for c in table.primary_key})

    def try_insert(self, connection: Connection, table: Table, row: Mapping[str, Any]) -> bool:
        # The row count of `insert_if_absent` is 1 for an existing row too.
        return connection.execute(insert(table).prefix_with("IGNORE"), row).rowcount > 0

    def lock_rows(self, rows: AnySelect, index: str = "PRIMARY") -> AnySelect:
        # InnoDB locks each row that it reads, so a sort would lock far more than it returns.
        return super().lock_rows(rows.with_hint(jobs, f"FORCE INDEX ({index})"))

    def select_queues(self, state: ColumnElement[str]) -> Select[str]:
        # The optimizer executes this grouping as a loose index scan.
        queues = select(jobs.c.state, jobs.c.queue).where(jobs.c.state == state)
        return select(queues.group_by(jobs.c.state, jobs.c.queue).subquery().c.queue)
