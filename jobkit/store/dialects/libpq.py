"""The parts of the PostgreSQL dialect that use psycopg's libpq layer."""

import select
from itertools import count
from types import BuiltinFunctionType
from typing import TYPE_CHECKING, Any

import msgspec

from jobkit.store.dialects.base import Listener, RowWriter
from jobkit.store.raw_connections import RawConnection

if TYPE_CHECKING:
    from jobkit.store.connections import Store

NOTIFY_CLAUSE = "RETURNING pg_notify('jobkit', queue)"

_statement_numbers = count()
_encode_number = msgspec.json.Encoder().encode  # Several times as fast as `str`.


class NotificationListener(Listener):
    def __init__(self, store: Store, connection: RawConnection, wakeup_fd: int) -> None:
        super().__init__(wakeup_fd)
        self._connection = connection
        try:
            self._socket = connection.driver.fileno()
            connection.query("LISTEN jobkit")
        except store.driver_error as error:
            connection.close()
            raise store.wrap_error(error) from error
        connection.cleanup.callback(connection.query, "UNLISTEN jobkit")
        self._poll.register(self._socket, select.POLLIN)

    def wait(self, timeout: float) -> list[str]:
        if not any(fd == self._socket for fd, _ in self._poll.poll(timeout * 1000)):
            return []
        pgconn = self._connection.driver.pgconn
        pgconn.consume_input()
        return [message.extra.decode(errors="replace") for message in iter(pgconn.notifies, None)]

    def close(self) -> None:
        self._connection.close()


def build_prepared_writer(
    connection: RawConnection, statement: str, notify_clause: str = ""
) -> RowWriter:
    """psycopg's cursor would add a sixth to the latency of an enqueue."""
    from psycopg.errors import OperationalError, error_from_result
    from psycopg.pq import ExecStatus

    pgconn, encoding = connection.driver.pgconn, connection.driver.info.encoding
    # libpq's own wait is faster, but would block the other greenlets if gevent has patched `poll`.
    can_block = isinstance(select.poll, BuiltinFunctionType)

    names = [b"jobkit_%d" % next(_statement_numbers) for _ in range(2)]  # The second notifies.

    def check_result(result: Any) -> int:
        if result.status == ExecStatus.FATAL_ERROR:
            error = error_from_result(result, encoding)
            raise error if error.sqlstate else OperationalError(str(error))
        return result.command_tuples or 0

    def write(row: tuple[Any, ...], notify: bool) -> int:
        values = [
            None if v is None else v.encode(encoding) if isinstance(v, str) else _encode_number(v)
            for v in row
        ]
        name = names[notify]
        if can_block:
            return check_result(pgconn.exec_prepared(name, values))
        pgconn.send_query_prepared(name, values)
        return check_result(_wait_for_result(pgconn))

    for name, suffix in zip(names, ("", notify_clause), strict=True):
        pgconn.send_prepare(name, f"{statement} {suffix}".encode())
        check_result(connection.run(_wait_for_result, pgconn))
        connection.cleanup.callback(connection.query, f"DEALLOCATE {name.decode()}")
    return write


def flush_output(pgconn: Any) -> None:
    while pgconn.flush():
        _wait_for_socket(pgconn, select.POLLIN | select.POLLOUT)


def _wait_for_result(pgconn: Any) -> Any:
    flush_output(pgconn)
    results: list[Any] = []
    while True:
        while pgconn.is_busy():
            _wait_for_socket(pgconn, select.POLLIN)
        if (result := pgconn.get_result()) is None:
            return results[-1]
        results.append(result)


def _wait_for_socket(pgconn: Any, events: int) -> None:
    poll = select.poll()
    poll.register(pgconn.socket, events)
    poll.poll()
    pgconn.consume_input()
