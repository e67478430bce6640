"""A record of each worker that died or was killed, since its process row is deleted."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import delete, select

from jobkit.payload import to_json
from jobkit.store.connections import Store
from jobkit.store.schema import lost_workers

RETENTION_SECONDS = 24 * 3600


class LostWorker(NamedTuple):
    id: int
    hostname: str
    pid: int
    lost_at: float
    reason: str  # A clause, such as "it died with SIGKILL".
    job_count: int  # The jobs that it had claimed.
    queues: tuple[str, ...]


def record_lost_workers(store: Store, workers: Sequence[LostWorker]) -> None:
    """Several supervisors may record the same worker. The first record is kept."""
    rows = [worker._asdict() | {"queues": to_json(worker.queues)} for worker in workers]
    if rows:
        with store.connect() as connection:
            connection.execute(store.dialect.insert_if_absent(lost_workers), rows)


def find_lost_workers(store: Store, since: float, limit: int = 20) -> list[LostWorker]:
    """Return the workers lost after `since`, newest first."""
    query = select(lost_workers).where(lost_workers.c.lost_at > since)
    with store.connect() as connection:
        rows = connection.execute(query.order_by(lost_workers.c.lost_at.desc()).limit(limit)).all()
    return [
        LostWorker(*row)._replace(queues=msgspec.json.decode(row.queues, type=tuple[str, ...]))
        for row in rows
    ]


def prune_lost_workers(store: Store) -> None:
    cutoff = store.now() - RETENTION_SECONDS
    with store.connect() as connection:
        # By id: MySQL's `sql_safe_updates` rejects a DELETE that uses no index.
        expired = select(lost_workers.c.id).where(lost_workers.c.lost_at < cutoff)
        if ids := connection.scalars(expired.limit(1000)).all():
            connection.execute(delete(lost_workers).where(lost_workers.c.id.in_(ids)))
