"""Inserts new jobs. It executes only INSERT, so that it cannot block or deadlock the app."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import batched
from operator import attrgetter
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import Connection, select, union_all

from jobkit.arguments.dumping import RECORD_MARK
from jobkit.errors import StoreError
from jobkit.orm.transient_errors import is_conflict_error
from jobkit.payload import Payload
from jobkit.store.connections import Store
from jobkit.store.precompiled import insert_row
from jobkit.store.schema import PENDING_ADMISSION, history, jobs
from jobkit.store.signatures import compute_record_signature

type InitialState = tuple[str, float | None, str | None]

_REQUIRED_FIELDS = ("job_id", "job_class", "queue", "priority", "arguments", "enqueued_at")
_OPTIONAL_FIELDS = (
    *("scheduled_at", "flow", "batch_id", "stop"),
    *("expires_at", "share_key", "share_weight"),
)
_STATE_COLUMNS = ("state", "due_at", "blocked_on")
_PLAIN_COLUMNS = (*_REQUIRED_FIELDS, "record_signature", "state")
_ALL_COLUMNS = (*_REQUIRED_FIELDS, "record_signature", *_STATE_COLUMNS, *_OPTIONAL_FIELDS)
_NO_OPTIONS = (None,) * len(_OPTIONAL_FIELDS)
_ROWS_PER_INSERT = 1000

_get_required_fields = attrgetter(*_REQUIRED_FIELDS)
_get_optional_fields = attrgetter(*_OPTIONAL_FIELDS)


def get_initial_state(
    flow: str | None, due_at: float | None, share_key: str | None, now: float
) -> InitialState:
    """Return the `state`, `due_at` and `blocked_on` of a job that starts to wait."""
    if flow:
        return "blocked", None, PENDING_ADMISSION
    if due_at is not None and due_at > now:
        return "scheduled", due_at, None
    return ("fair", None, None) if share_key else ("ready", None, None)


def start_insert(store: Store, payloads: Sequence[Payload]) -> Callable[[], None] | None:
    """Insert jobs on a store connection. If pipelined, return a function that awaits the commit."""
    if len(payloads) != 1 or not store.connector.supports_unicode:
        return _start_bulk_insert(store, payloads)
    try:  # Directly on the driver: SQLAlchemy's pool and compiler would double the latency.
        columns, row = _build_row(payloads[0])
        store.write_row(columns, row)
    except StoreError as error:
        _retry_insert(store, payloads, error)
    return None


def _start_bulk_insert(store: Store, payloads: Sequence[Payload]) -> Callable[[], None] | None:
    def write() -> None:
        with store.atomic(connection):
            insert_jobs(store, connection, payloads)

    def wait_for_commit() -> None:
        with _retry_insert_on_error(store, payloads):
            in_flight.close()
        store.notify_workers()

    in_flight = ExitStack()
    with _retry_insert_on_error(store, payloads), ExitStack() as stack:
        connection = stack.enter_context(store.connect())
        stack.enter_context(_invalidate_on_error(store, connection))
        if wait_for_reply := store.dialect.execute_pipelined(connection, write):
            stack.callback(wait_for_reply)
            in_flight = stack.pop_all()
            return wait_for_commit
    store.notify_workers()
    return None


def insert_in_transaction(
    store: Store, connection: Connection, payloads: Sequence[Payload]
) -> None:
    """Insert jobs in the app's transaction."""
    if len(payloads) == 1 and store.supports_unicode:
        row = dict(zip(*_build_row(payloads[0]), strict=True))
        with store.convert_errors(connection):
            insert_row(connection, jobs, store.schema, row)
        return
    with store.connect(connection) as queue_connection:
        insert_jobs(store, queue_connection, payloads)


def insert_jobs(store: Store, connection: Connection, payloads: Sequence[Payload]) -> None:
    now = store.now()
    for chunk in batched(payloads, _ROWS_PER_INSERT, strict=False):
        columns = _build_columns(chunk, now)
        if not store.supports_unicode:
            columns["arguments"] = [*map(store.escape_json, columns["arguments"])]
        store.dialect.insert_many(connection, jobs, columns)


def _build_columns(payloads: Sequence[Payload], now: float) -> dict[str, Sequence[Any]]:
    fields = dict(
        zip(Payload.__struct_fields__, zip(*map(astuple, payloads), strict=True), strict=True)
    )
    columns: dict[str, Sequence[Any]] = {name: fields[name] for name in _REQUIRED_FIELDS}
    for name in _OPTIONAL_FIELDS:
        if fields[name].count(None) < len(payloads):
            columns[name] = fields[name]
    if columns.keys().isdisjoint(("flow", "scheduled_at", "share_key")):
        columns["state"] = ("ready",) * len(payloads)
    else:
        states = [get_initial_state(p.flow, p.scheduled_at, p.share_key, now) for p in payloads]
        columns.update(zip(_STATE_COLUMNS, zip(*states, strict=True), strict=True))
    if RECORD_MARK in "".join(columns["arguments"]):
        columns["record_signature"] = [*map(compute_record_signature, columns["arguments"])]
    else:
        columns["record_signature"] = (None,) * len(payloads)
    return columns


@contextmanager
def _invalidate_on_error(store: Store, connection: Connection) -> Iterator[None]:
    """A pipeline reports its error after `atomic` has ended, so its transaction is still open."""
    try:
        yield
    except BaseException:
        if store.dialect.is_server:
            connection.invalidate()
        raise


@contextmanager
def _retry_insert_on_error(store: Store, payloads: Sequence[Payload]) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        _retry_insert(store, payloads, error)


def _retry_insert(store: Store, payloads: Sequence[Payload], first_error: StoreError) -> None:
    """Insert each missing job once. The first attempt can have committed, or hit a repeated id."""
    if not (store.dialect.is_server or is_conflict_error(first_error)):
        raise first_error
    try:
        with store.transaction() as connection:
            insert_jobs(store, connection, _find_missing(store, connection, payloads))
    except StoreError as error:
        if not is_conflict_error(error):
            raise
        with store.connect() as connection:  # The first attempt can have committed just now.
            if _find_missing(store, connection, payloads):
                raise


def _find_missing(
    store: Store, connection: Connection, payloads: Sequence[Payload]
) -> list[Payload]:
    missing = {payload.job_id: payload for payload in reversed(payloads)}
    for chunk in batched(list(missing.values()), _ROWS_PER_INSERT, strict=False):
        job_ids = [payload.job_id for payload in chunk]
        waiting, ended = (
            select(table.c.job_id).where(store.dialect.build_in_clause(table.c.job_id, job_ids))
            for table in (jobs, history)
        )
        # A job that ended earlier is being enqueued again on purpose.
        is_recent = history.c.enqueued_at >= min(payload.enqueued_at for payload in chunk)
        for job_id in connection.scalars(union_all(waiting, ended.where(is_recent))):
            missing.pop(job_id, None)
    return [missing.pop(payload.job_id) for payload in payloads if payload.job_id in missing]


def _build_row(payload: Payload) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """Return the column names and their values."""
    required, options = _get_required_fields(payload), _get_optional_fields(payload)
    has_record = RECORD_MARK in payload.arguments
    signature = compute_record_signature(payload.arguments) if has_record else None
    if options == _NO_OPTIONS:  # Each parameter costs time, even if it is NULL.
        return _PLAIN_COLUMNS, (*required, signature, "ready")
    now = payload.enqueued_at
    state = get_initial_state(payload.flow, payload.scheduled_at, payload.share_key, now)
    return _ALL_COLUMNS, (*required, signature, *state, *options)
