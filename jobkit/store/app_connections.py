"""Ends a job's call on one of the app's connections that has silently failed.

The store's watchdog covers only the store's connections. When it loses one, the app's connections
to the same server are probably lost too, and a job would wait on them until its timeout.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any

from sqlalchemy import Connection

from jobkit.store.connections import Store
from jobkit.store.sockets import DriverSocket
from jobkit.store.watchdog import REPLY_TIMEOUT

_SUSPICION_PERIOD = 60.0  # Seconds after a lost connection during which calls are checked.
_REPLY_DELAY = 0.5  # A statement that has just ended delivers its reply in this time.


def has_lost_connection(store: Store) -> bool:
    return time.monotonic() < store.connector.lost_at + _SUSPICION_PERIOD


def abort_lost_calls(store: Store, find_calls: Callable[[], Mapping[object, Connection]]) -> None:
    """Abort each call that waits for a reply while the server executes nothing for its session.

    `find_calls` returns the calls in progress, each under a key that identifies it.
    """
    silent_calls = {}
    for key, connection in find_calls().items():
        if connection.engine.url == store.url and (session := _identify_session(connection)):
            silent_calls[key] = session
    if not silent_calls:
        return
    with suppress(store.driver_error), closing(store.connector.connect()) as probe:
        if probe.session_id is None:  # Behind a pooler, a client does not know its session.
            return
        busy_sessions = store.dialect.find_busy_sessions(probe)
        time.sleep(_REPLY_DELAY)
        for key in silent_calls.keys() & find_calls().keys():
            session_id, socket = silent_calls[key]
            if session_id not in busy_sessions and not socket.has_recent_traffic(REPLY_TIMEOUT):
                socket.shut_down()


def _identify_session(connection: Connection) -> tuple[int, DriverSocket] | None:
    with suppress(Exception):  # The job's thread can close the connection at any time.
        driver: Any = connection.connection.driver_connection
        if connection.dialect.name == "postgresql":
            return driver.info.backend_pid, DriverSocket(driver.fileno())
        if connection.dialect.driver == "pymysql":
            return driver.thread_id(), DriverSocket(driver._sock.fileno())
    return None
