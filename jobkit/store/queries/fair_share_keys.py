"""The fair-share keys with the most ready jobs."""

from typing import NamedTuple

from sqlalchemy import func, literal_column, select

from jobkit.store.connections import Store
from jobkit.store.schema import jobs


class KeyBacklog(NamedTuple):
    queue: str
    share_key: str
    ready: int
    #: The oldest job. A key is stored as a hash, so this job's arguments identify it.
    job_id: str


def find_largest_keys(store: Store, limit: int) -> list[KeyBacklog]:
    keys = (jobs.c.queue, jobs.c.priority, jobs.c.share_key)
    largest = (
        select(*keys, func.count().label("ready"), func.min(jobs.c.id).label("oldest_row"))
        .where(jobs.c.state == literal_column("'fair'"))  # A literal selects the partial index.
        .group_by(*keys)
        .order_by(func.count().desc())
        .limit(limit)
        .subquery()
    )
    query = select(largest.c.queue, largest.c.share_key, largest.c.ready, jobs.c.job_id)
    query = query.join_from(largest, jobs, jobs.c.id == largest.c.oldest_row)
    with store.connect() as connection:
        return [KeyBacklog(*row) for row in connection.execute(query.order_by(-largest.c.ready))]
