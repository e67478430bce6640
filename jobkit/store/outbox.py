"""The outbox table in one of the app's databases, which may be of any SQLAlchemy dialect.

An entry is the row with `part` 0. A long body continues in parts 1, 2 and so on. If a transaction
wrote to several databases, each of the others gets a marker row with a negative `part`, which
proves that it has committed too.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    Executable,
    delete,
    exc,
    func,
    inspect,
    select,
    update,
)

from jobkit.errors import StoreError
from jobkit.store.default_schema import find_table_schema, open_new_connection
from jobkit.store.precompiled import insert_row
from jobkit.store.schema import outbox
from jobkit.utils.text import describe_driver_error

MAX_PART_LENGTH = 1_000_000  # In characters. Escaped, it fits MariaDB's default packet of 16 MB.
_MAX_IN_LIST_SIZE = 500
_RECHECK_INTERVAL = 5.0  # For a missing table.


class OutboxEntry(NamedTuple):
    entry_id: str
    adapter: str
    other_bind_keys: str | None  # JSON: the databases that hold its marker rows.
    job_count: int
    created_at: float
    leased_until: float


class OutboxTable:
    """The rows of one bind key. A replica, or a second key for one database, has none."""

    def __init__(self, engine: Engine, bind_key: str) -> None:
        self.engine = engine
        self.bind_key = bind_key
        self._is_entry = (outbox.c.part == 0) & (outbox.c.bind_key == bind_key)
        self._options: dict[str, Any] = {}  # Set once the table is known to exist.
        self._schema: str | None = None
        self._recheck_at = 0.0

    def __str__(self) -> str:
        return str(self.engine.url.set(query={}))

    def exists(self, app_connection: Connection | None = None) -> bool:
        """Call it before any other method, since it also finds the table's schema."""
        if not self._options and (app_connection or time.monotonic() >= self._recheck_at):
            with self._translate_errors(), self._connect_for_lookup(app_connection) as connection:
                schema = self._schema = find_table_schema(connection, outbox.name)
                if inspect(connection).has_table(outbox.name, schema):
                    self._options = {"schema_translate_map": schema and {None: schema}}
            self._recheck_at = time.monotonic() + _RECHECK_INTERVAL
        return bool(self._options)

    def _connect_for_lookup(
        self, app_connection: Connection | None
    ) -> AbstractContextManager[Connection]:
        if self.engine.dialect.name != "sqlite":
            return open_new_connection(self.engine)
        # A second connection could wait for the lock of the first.
        return nullcontext(app_connection) if app_connection else self.engine.connect()

    def insert_entry(self, connection: Connection, entry: OutboxEntry, body: str) -> None:
        for part, start in enumerate(range(0, len(body), MAX_PART_LENGTH)):
            self.insert_part(connection, entry, part, body[start : start + MAX_PART_LENGTH])

    def insert_part(
        self, connection: Connection, entry: OutboxEntry, part: int, body: str | None = None
    ) -> None:
        row = entry._asdict() | {"part": part, "bind_key": self.bind_key, "body": body}
        insert_row(connection, outbox, self._schema, row)

    def find_entries(
        self, adapter: str, after_id: str, now: float, include_new: bool, limit: int
    ) -> list[OutboxEntry]:
        """The oldest entries whose lease has expired or, with `include_new`, is a producer's."""
        is_available: ColumnElement[bool] = outbox.c.leased_until <= now
        if include_new:
            is_available |= outbox.c.lease_id.is_(None)
        statement = (
            select(*(outbox.c[name] for name in OutboxEntry._fields))
            .where(self._is_entry, outbox.c.adapter == adapter, is_available)
            .where(outbox.c.entry_id > after_id)
            .order_by(outbox.c.entry_id)
            .limit(limit)
        )
        return [OutboxEntry(*row) for row in self._fetch(statement)]

    def acquire_leases(
        self, entry_ids: Sequence[str], lease_id: str, now: float, duration: float
    ) -> set[str]:
        """Return the ids of the entries that no relay held, and that are now the caller's."""
        is_selected = self._is_entry & outbox.c.entry_id.in_(entry_ids)
        is_free = outbox.c.lease_id.is_(None) | (outbox.c.leased_until <= now)
        lease = {"lease_id": lease_id, "leased_until": now + duration}
        self._write(update(outbox).where(is_selected, is_free).values(lease))
        leased = select(outbox.c.entry_id).where(is_selected, outbox.c.lease_id == lease_id)
        return {entry_id for (entry_id,) in self._fetch(leased)}

    def release_leases(self, entry_ids: Sequence[str], lease_id: str) -> None:
        is_held = outbox.c.entry_id.in_(entry_ids) & (outbox.c.lease_id == lease_id)
        self._write(update(outbox).where(is_held).values(leased_until=0))

    def read_bodies(self, entry_ids: Sequence[str]) -> dict[str, str]:
        statement = select(outbox.c.entry_id, outbox.c.body).order_by(outbox.c.part)
        parts: dict[str, list[str]] = {}
        for entry_id, body in self._fetch(
            statement.where(outbox.c.entry_id.in_(entry_ids), outbox.c.part >= 0)
        ):
            parts.setdefault(entry_id, []).append(body)
        return {entry_id: "".join(bodies) for entry_id, bodies in parts.items()}

    def has_marker(self, entry_id: str) -> bool:
        is_marker = (outbox.c.part < 0) & (outbox.c.bind_key == self.bind_key)
        return bool(self._fetch(select(1).where(outbox.c.entry_id == entry_id, is_marker)))

    def delete_entries(self, entry_ids: Sequence[str]) -> None:
        for chunk in batched(entry_ids, _MAX_IN_LIST_SIZE, strict=False):
            self._write(delete(outbox).where(outbox.c.entry_id.in_(chunk)))

    def prune_markers(self, before: float) -> None:
        """Delete the markers of entries whose own database did not commit."""
        is_marker = (outbox.c.part < 0) & (outbox.c.bind_key == self.bind_key)
        expired = select(outbox.c.entry_id).where(is_marker, outbox.c.created_at < before)
        self.delete_entries([entry_id for (entry_id,) in self._fetch(expired)])

    def measure_backlog(self) -> tuple[int, int, float | None]:
        """The entry count, the job count and the oldest entry's creation time."""
        aggregates = func.count(), func.sum(outbox.c.job_count), func.min(outbox.c.created_at)
        [(entry_count, job_count, oldest)] = self._fetch(select(*aggregates).where(self._is_entry))
        return entry_count, int(job_count or 0), oldest

    def _fetch(self, statement: Executable) -> Sequence[Any]:
        with self._translate_errors(), self.engine.connect() as connection:
            return connection.execute(statement, execution_options=self._options).all()

    def _write(self, statement: Executable) -> None:
        with self._translate_errors(), self.engine.begin() as connection:
            if connection.dialect.name in ("mysql", "mariadb"):
                # Gap locks would block, and could deadlock, the app's inserts.
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            connection.execute(statement, execution_options=self._options)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError) as error:
            reason = describe_driver_error(error)
            raise StoreError(f"The outbox in {self} is not available: {reason}") from error
