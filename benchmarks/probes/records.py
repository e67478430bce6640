"""Jobs that load a record, update it and commit, in a Flask-SQLAlchemy app."""

from time import monotonic
from typing import cast

from sqlalchemy import func, select

from benchmarks import timeline
from benchmarks.app.base import app, db
from benchmarks.app.shop import WORKLOADS
from benchmarks.backends import import_backend
from benchmarks.backends.records import RecordBackend
from benchmarks.environment import IS_SQLITE
from benchmarks.probes import Metrics
from benchmarks.probes.timing import analyze_tables
from benchmarks.probes.worker import Worker


def measure_drain(workload_name: str, variant: str, job_count: int) -> Metrics:
    """Jobs per second, from the first job's start until every record is updated exactly once."""
    backend = cast(RecordBackend, import_backend("records"))
    workload, slots = WORKLOADS[workload_name], range(job_count)
    model = workload.model
    app.app_context().push()
    if IS_SQLITE:  # jobkit sets this on a file that it shares, so the peers' app gets it too.
        with db.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    backend.install()
    workload.insert_records(slots)
    db.session.commit()
    records = db.session.scalars(select(model).order_by(model.slot)).all()
    backend.enqueue_records(workload_name, records, variant)
    db.session.commit()
    analyze_tables()
    ended_at = 0.0

    def is_finished() -> bool:
        nonlocal ended_at
        ended_at = monotonic()
        with db.engine.connect() as connection:
            return connection.scalar(select(func.count()).where(model.run_count == 1)) == job_count

    with Worker(backend.WORKER_COMMAND) as worker:
        worker.wait_until(lambda: timeline.all_started(slots))
        worker.wait_until(is_finished, timeout=10)
    return {"drain": job_count / (ended_at - timeline.get_start_times(slots)[0])}
