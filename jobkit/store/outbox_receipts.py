"""Records the outbox entries that the queue has applied, so that it applies each one once."""

from collections.abc import Callable, Sequence

from sqlalchemy import Connection, delete, exc, insert, select

from jobkit.errors import StoreError
from jobkit.payload import Payload
from jobkit.store import inserts
from jobkit.store.connections import Store
from jobkit.store.schema import jobs
from jobkit.store.schema import outbox_receipts as receipts

_PRUNE_SIZE = 1000
_INSERT = insert(receipts)


def apply_once(store: Store, entry_id: str, apply: Callable[[Connection], None]) -> None:
    """Call `apply` in a transaction with the entry's receipt, unless that exists."""
    try:
        with store.transaction() as connection:
            connection.execute(_INSERT, {"entry_id": entry_id, "created_at": store.now()})
            apply(connection)
    except StoreError as error:
        if not (isinstance(error.__cause__, exc.IntegrityError) and _has_receipt(store, entry_id)):
            raise


def _has_receipt(store: Store, entry_id: str) -> bool:
    with store.connect() as connection:
        return connection.scalar(select(1).where(receipts.c.entry_id == entry_id)) is not None


def insert_new_jobs(store: Store, connection: Connection, payloads: Sequence[Payload]) -> None:
    """Skip repeated job ids, as of a copied job: they would fail the entry on every attempt."""
    payloads_by_id = {payload.job_id: payload for payload in payloads}
    is_stored = store.dialect.build_in_clause(jobs.c.job_id, list(payloads_by_id))
    for job_id in connection.scalars(select(jobs.c.job_id).where(is_stored)):
        del payloads_by_id[job_id]
    inserts.insert_jobs(store, connection, list(payloads_by_id.values()))


def prune_receipts(store: Store, before: float) -> None:
    expired = select(receipts.c.entry_id).where(receipts.c.created_at < before).limit(_PRUNE_SIZE)
    with store.connect() as connection:
        while entry_ids := connection.scalars(expired).all():
            is_expired = store.dialect.build_in_clause(receipts.c.entry_id, entry_ids)
            connection.execute(delete(receipts).where(is_expired))
