"""Completes the jobs of a chunk in the app's transaction."""

from collections.abc import Mapping
from functools import cache

from sqlalchemy import Connection, Update, bindparam, select, update

from jobkit.store.connections import Store
from jobkit.store.dialects.base import Dialect
from jobkit.store.schema import AnySelect, jobs, skip_index

_SET_RESULT = update(jobs).where(jobs.c.id == bindparam("row"))


def finish_jobs(
    store: Store, worker_id: int, results: Mapping[int, str | None], app_connection: Connection
) -> bool:
    """Mark the rows of `results` finished. Return False if any is locked or no longer claimed."""
    lock, finish = _build_statements(store.dialect)
    params = {"rows": list(results), "worker": worker_id}
    with store.connect(app_connection) as connection:
        # Do not wait: the request that locked a row may be waiting for this chunk's locks.
        if store.dialect.is_server and len(connection.execute(lock, params).all()) < len(results):
            return False
        if connection.execute(finish, params).rowcount < len(results):
            return False
        if values := [
            {"row": row, "result": store.escape_json(result)}
            for row, result in results.items()
            if result is not None
        ]:
            connection.execute(_SET_RESULT, values)
    return True


@cache
def _build_statements(dialect: Dialect) -> tuple[AnySelect, Update]:
    is_claimed = (
        dialect.match_rows("rows"),
        jobs.c.worker_id == bindparam("worker"),
        skip_index(jobs.c.state) == "running",
    )
    lock = dialect.lock_rows(select(jobs.c.id).where(*is_claimed))
    return lock, update(jobs).where(*is_claimed).values(state="finished")
