"""Opens the store's DBAPI connections in the way that the app's engine opens its own."""

import contextvars
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from typing import Any

from sqlalchemy import Engine

from jobkit.store import watchdog
from jobkit.store.default_schema import create_plain_pool
from jobkit.store.dialects.base import Dialect
from jobkit.store.sockets import DriverSocket
from jobkit.utils.blocking_calls import complete_future

CONNECT_TIMEOUT = 7.0
_PROBE_TIMEOUT = 2.5


class RawConnection:
    """A DBAPI connection with the store's session settings. `Dialect.configure` completes it."""

    def __init__(self, connector: Connector, driver: Any) -> None:
        self.connector, self.driver = connector, driver
        #: Undoes the store's settings, since `driver.close` can return it to the app's own pool.
        self.cleanup = ExitStack()
        self.socket: DriverSocket | None = None
        self.session_id: int | None = None  # None behind a pooler.
        self.used_at = self._opened_at = time.monotonic()

    def run[*A, T](self, call: Callable[[*A], T], *args: *A) -> T:
        """Call a function that waits for the database."""
        if self.socket:
            return watchdog.watchdog.watch(self, call, *args)
        return self.connector.dialect.run_with_retries(call, *args)

    def query(self, sql: str, params: Any = None) -> Any:
        """Execute `sql`, and return its rows if it has any."""
        with closing(self.driver.cursor()) as cursor:
            self.run(cursor.execute, *((sql,) if params is None else (sql, params)))
            return cursor.fetchall() if cursor.description else None

    def is_silent(self) -> bool:
        return not (self.socket and self.socket.has_recent_traffic(watchdog.REPLY_TIMEOUT))

    def abort(self) -> None:
        if self.socket:
            self.connector.report_lost_connection()
            self.socket.shut_down()

    def restore_settings(self) -> None:
        """If that fails, leave the connection unusable, so that the app never sees them."""
        if self.socket and self._opened_at < self.connector.lost_at:
            self.socket.shut_down()  # It is probably lost too, so do not wait for it.
        try:
            self.cleanup.close()
        except Exception:
            if self.socket:
                self.socket.shut_down()

    def close(self) -> None:
        self.restore_settings()
        with suppress(self.connector.driver_error):
            self.driver.close()


class Connector:
    def __init__(self, template: Engine, dialect: Dialect) -> None:
        self._template, self.dialect = template, dialect
        self.driver_error: type[Exception] = template.dialect.loaded_dbapi.Error
        #: The monotonic time at which a connection was last found to be lost.
        self.lost_at = -math.inf
        #: Whether the database and the app's connections accept every character.
        self.supports_unicode = True
        self.max_statement_size = math.inf
        url_timeout = template.url.normalized_query.get("connect_timeout", ["0"])[0]
        self._url_timeout = int(url_timeout) if url_timeout.isdigit() else 0

    def connect(self) -> RawConnection:
        if not self.dialect.is_server:
            return self._open_connection()
        timeout = max(CONNECT_TIMEOUT, self._url_timeout)
        return self._call_with_timeout(self._open_connection, timeout, RawConnection.close)

    def find_busy_sessions(self) -> set[int | None]:
        """Return the sessions that are executing a statement, or none if there is no reply."""

        def probe() -> set[int | None]:
            with closing(self._open_connection()) as connection:
                return self.dialect.find_busy_sessions(connection)

        try:
            return self._call_with_timeout(probe, _PROBE_TIMEOUT, set.clear)
        except Exception:
            return set()

    def report_lost_connection(self) -> None:
        self.lost_at = time.monotonic()
        self.renew_app_pool()

    def renew_app_pool(self) -> None:
        """Close the app's idle connections, which lead to the same server."""
        self._template.dispose()

    def _open_connection(self) -> RawConnection:
        pooled_connection = create_plain_pool(self._template).connect()
        connection = RawConnection(self, pooled_connection.driver_connection)
        pooled_connection.detach()
        try:
            connection.driver.commit()  # Commit the settings made by the app's connect events.
            self.dialect.configure(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _call_with_timeout[T](
        self, call: Callable[[], T], timeout: float, discard: Callable[[T], None]
    ) -> T:
        """In a thread, since no driver limits the whole of its handshake by default."""
        future: Future[T] = Future()
        context = contextvars.copy_context()
        thread = threading.Thread(
            target=context.run,
            args=[complete_future, future, call],
            name="jobkit-connect",
            daemon=True,
        )
        thread.start()
        thread.join(timeout)
        if future.done():
            return future.result()
        future.add_done_callback(lambda late: None if late.exception() else discard(late.result()))
        error_class = self._template.dialect.loaded_dbapi.OperationalError
        raise error_class(f"no connection within {timeout:g} seconds")
