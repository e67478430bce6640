"""Create the queue's tables.

A revision is frozen, so it repeats the schema as it was and imports nothing of jobkit's.
"""

from typing import Any

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    PrimaryKeyConstraint,
    String,
    Text,
    false,
    text,
)
from sqlalchemy.dialects.mysql import LONGTEXT

revision = "0001"
down_revision = None

_Json = Text().with_variant(LONGTEXT(), "mysql", "mariadb")
_Serial = BigInteger().with_variant(Integer(), "sqlite")


def _exact(length: int) -> String:
    return String(length).with_variant(String(length, collation="C"), "postgresql")


def _table(name: str, *items: Any, **options: Any) -> None:
    for dialect in ("mysql", "mariadb"):
        options |= {f"{dialect}_charset": "utf8mb4", f"{dialect}_collate": "utf8mb4_bin"}
    op.create_table(name, *items, **options)


def _sparse(name: str, first: str, *rest: str) -> Index:
    where = text(f"{first} IS NOT NULL")
    return Index(name, first, *rest, postgresql_where=where, sqlite_where=where)


def _job_columns() -> list[Column[Any]]:
    return [
        Column("job_id", _exact(36), nullable=False),
        Column("job_class", _exact(255), nullable=False),
        Column("queue", _exact(100), nullable=False),
        Column("priority", Integer, nullable=False),
        Column("state", _exact(10), nullable=False),
        Column("executions", Integer, nullable=False, server_default="0"),
        Column("enqueued_at", Double, nullable=False),
        Column("scheduled_at", Double),
        Column("started_at", Double),
        Column("batch_id", _exact(36)),
        Column("duplicate_of", _exact(36)),
        Column("error_class", _exact(255)),
        Column("arguments", _Json, nullable=False),
        Column("flow", _Json),
        Column("steps", _Json),
        Column("progress", _Json),
        Column("result", _Json),
        Column("errors", _Json),
    ]


def upgrade() -> None:
    _table(
        "jobkit_jobs",
        Column("id", _Serial, primary_key=True),
        *_job_columns(),
        Column("due_at", Double),
        Column("blocked_on", _exact(120)),
        Column("worker_id", BigInteger),
        Column("stop", _exact(10)),
        Column("crashes", Integer, nullable=False, server_default="0"),
        Column("sealed", Boolean, nullable=False, server_default=false()),
        Column("attempts", _Json),
        Index("jobkit_jobs_job_id", "job_id", unique=True),
        Index("jobkit_jobs_line", "state", "queue", "priority", "id"),
        _sparse("jobkit_jobs_due", "due_at"),
        _sparse("jobkit_jobs_blocked", "blocked_on", "priority", "id"),
        _sparse("jobkit_jobs_batch", "batch_id"),
        sqlite_autoincrement=True,
    )
    _table(
        "jobkit_history",
        Column("id", BigInteger, nullable=False, autoincrement=False),
        *_job_columns(),
        Column("finished_at", Double, nullable=False),
        PrimaryKeyConstraint("job_id", "id"),
        Index("jobkit_history_ended", "state", "finished_at"),
    )
    if op.get_context().dialect.name in ("postgresql", "sqlite"):
        op.create_index(
            "jobkit_history_failed",
            "jobkit_history",
            ["state", "job_class", "error_class", "finished_at"],
            postgresql_where=text("state = 'failed'"),
            sqlite_where=text("state = 'failed'"),
        )
    _table(
        "jobkit_holds",
        Column("id", _Serial, primary_key=True),
        Column("name", _exact(120), nullable=False),
        Column("job_row", BigInteger, nullable=False),
        Column("lingers", Double, nullable=False),
        Column("until", Double),
        Index("jobkit_holds_name", "name"),
        Index("jobkit_holds_job", "job_row"),
        _sparse("jobkit_holds_until", "until"),
    )
    _table(
        "jobkit_batches",
        Column("batch_id", _exact(36), primary_key=True),
        Column("callbacks", _Json, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("finished_at", Double),
        Index("jobkit_batches_finished", "finished_at"),
    )
    _table(
        "jobkit_batch_entries",
        Column("id", _Serial, primary_key=True),
        Column("batch_id", _exact(36), nullable=False),
        Column("added", Integer, nullable=False),
        Column("failed", Integer, nullable=False),
        Index("jobkit_batch_entries_batch", "batch_id"),
    )
    _table(
        "jobkit_schedules",
        Column("name", _exact(200), primary_key=True),
        Column("from_file", Boolean, nullable=False),
        Column("schedule", _Json, nullable=False),
        Column("zone", _exact(100), nullable=False),
        Column("catch_up", _exact(10), nullable=False),
        Column("description", _Json),
        Column("payload", _Json, nullable=False),
        Column("last_tick", Double),
        Column("next_tick", Double, nullable=False),
        Index("jobkit_schedules_next", "next_tick"),
    )
    _table(
        "jobkit_processes",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("supervisor_id", BigInteger),
        Column("hostname", _exact(255), nullable=False),
        Column("pid", Integer, nullable=False),
        Column("started_at", Double, nullable=False),
        Column("heartbeat_at", Double, nullable=False),
        Column("details", _Json, nullable=False),
        Column("activity", _Json),
    )
    _table("jobkit_pauses", Column("queue", _exact(100), primary_key=True))


def downgrade() -> None:
    for name in (
        "jobs",
        "history",
        "holds",
        "batches",
        "batch_entries",
        "schedules",
        "processes",
        "pauses",
    ):
        op.drop_table(f"jobkit_{name}")
