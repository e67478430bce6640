"""Reads the crash counts of the jobs that wait to run in isolation."""

from sqlalchemy import select

from jobkit.store.connections import Store
from jobkit.store.schema import CRASHES_TO_ISOLATE, jobs


def have_crashed_together(store: Store) -> bool:
    """Return whether several jobs crashed again though each had its own process.

    One of them probably kills the whole container, as by exhausting its memory.
    """
    query = select(jobs.c.id).where(jobs.c.state == "isolated", jobs.c.crashes > CRASHES_TO_ISOLATE)
    with store.connect() as connection:
        return len(connection.scalars(query.limit(2)).all()) == 2
