"""Add the tables, columns and indexes of the second format.

The previous release keeps running during this revision and after it: each new column is nullable
or has a constant default. On PostgreSQL no statement blocks an enqueue for long, each commits
separately, and an interrupted upgrade can be repeated.
"""

from contextlib import nullcontext
from typing import Any

from alembic import context, op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, String, Text, text
from sqlalchemy.dialects.mysql import LONGTEXT
from sqlalchemy.schema import CreateColumn

revision = "0002"
down_revision = "0001"

_Json = Text().with_variant(LONGTEXT(), "mysql", "mariadb")
_Serial = BigInteger().with_variant(Integer(), "sqlite")

# By name: the table, the columns and the predicate of a partial index.
type _Indexes = dict[str, tuple[str, str, str | None]]

_INDEXES: _Indexes = {
    "jobkit_holds_key": ("jobkit_holds", "name id", None),
    "jobkit_jobs_fair": (
        "jobkit_jobs",
        "state queue priority share_key id",
        "share_key IS NOT NULL AND worker_id IS NULL",
    ),
    "jobkit_workflow_entries_batch": (
        "jobkit_workflow_entries",
        "batch_id",
        "batch_id IS NOT NULL",
    ),
    "jobkit_results_awaited": ("jobkit_results", "awaited_job_id", "awaited_job_id IS NOT NULL"),
    "jobkit_jobs_expiry": ("jobkit_jobs", "expires_at", "expires_at IS NOT NULL"),
    "jobkit_history_record": ("jobkit_history", "record_signature", "record_signature IS NOT NULL"),
    "jobkit_history_batch": ("jobkit_history", "batch_id job_id", "batch_id IS NOT NULL"),
}
_REPLACED_INDEXES: _Indexes = {"jobkit_holds_name": ("jobkit_holds", "name", None)}
# MySQL has no partial indexes, and does without these.
_PARTIAL_ONLY_INDEXES: _Indexes = {
    "jobkit_jobs_record": ("jobkit_jobs", "record_signature", "record_signature IS NOT NULL"),
    "jobkit_jobs_error": ("jobkit_jobs", "error_class", "error_class IS NOT NULL"),
    "jobkit_history_failures": (
        "jobkit_history",
        "state job_class error_class error_fingerprint finished_at",
        "state = 'failed'",
    ),
}
_REPLACED_PARTIAL_INDEXES: _Indexes = {
    "jobkit_history_failed": (
        "jobkit_history",
        "state job_class error_class finished_at",
        "state = 'failed'",
    ),
}


def _binary_string(length: int) -> String:
    return String(length).with_variant(String(length, collation="C"), "postgresql")


def _define_tables() -> dict[str, list[Any]]:
    return {
        "jobkit_outbox": [
            Column("entry_id", _binary_string(36), primary_key=True),
            Column("part", Integer, primary_key=True, autoincrement=False),
            Column("adapter", _binary_string(255), nullable=False),
            Column("bind_key", _binary_string(255), nullable=False),
            Column("other_bind_keys", _Json),
            Column("job_count", Integer, nullable=False),
            Column("created_at", Double, nullable=False),
            Column("lease_id", _binary_string(36)),
            Column("leased_until", Double, nullable=False),
            Column("body", _Json),
        ],
        "jobkit_outbox_receipts": [
            Column("entry_id", _binary_string(36), primary_key=True),
            Column("created_at", Double, nullable=False),
            Index("jobkit_outbox_receipts_created", "created_at"),
        ],
        "jobkit_workflow_entries": [
            Column("workflow_id", _binary_string(36), primary_key=True),
            Column("position", Integer, primary_key=True, autoincrement=False),
            Column("kind", _binary_string(12), nullable=False),
            Column("name", _binary_string(255), nullable=False),
            Column("occurrence", Integer, nullable=False),
            Column("state", _binary_string(10), nullable=False),
            Column("started_at", Double, nullable=False),
            Column("fingerprint", _binary_string(32)),
            Column("ended_at", Double),
            Column("due_at", Double),
            Column("origin", _Json),
            Column("batch_id", _binary_string(36)),
            Column("child_count", Integer),
            Column("last_result_id", BigInteger),
            Column("data", _Json),
        ],
        "jobkit_workflow_events": [
            Column("id", _Serial, primary_key=True),
            Column("workflow_id", _binary_string(36), nullable=False),
            Column("name", _binary_string(100), nullable=False),
            Column("payload", _Json, nullable=False),
            Column("sent_at", Double, nullable=False),
            Index("jobkit_workflow_events_line", "workflow_id", "id"),
        ],
        "jobkit_workflow_wakeups": [
            Column("id", _Serial, primary_key=True),
            Column("workflow_id", _binary_string(36), nullable=False),
        ],
        "jobkit_results": [
            Column("id", _Serial, primary_key=True),
            Column("batch_id", _binary_string(36), nullable=False),
            Column("job_id", _binary_string(36), nullable=False),
            Column("state", _binary_string(10)),
            Column("result", _Json),
            Column("error_class", _binary_string(255)),
            Column("awaited_job_id", _binary_string(36)),
            Index("jobkit_results_batch", "batch_id"),
        ],
        "jobkit_lost_workers": [
            Column("id", BigInteger, primary_key=True, autoincrement=False),
            Column("hostname", _binary_string(255), nullable=False),
            Column("pid", Integer, nullable=False),
            Column("lost_at", Double, nullable=False),
            Column("reason", _Json, nullable=False),
            Column("job_count", Integer, nullable=False),
            Column("queues", _Json, nullable=False),
        ],
    }


def _define_columns() -> dict[str, list[Column[Any]]]:
    def define_job_columns() -> list[Column[Any]]:
        return [
            Column("share_key", _binary_string(32)),
            Column("share_weight", Double),
            Column("record_signature", BigInteger, server_default="-1"),
            Column("error_fingerprint", BigInteger),
        ]

    return {
        "jobkit_jobs": [*define_job_columns(), Column("expires_at", Double)],
        "jobkit_history": define_job_columns(),
    }


def upgrade() -> None:
    # `jobkit db upgrade` passes a connection that is already in autocommit mode.
    is_script = _is_concurrent() and context.is_offline_mode()
    with op.get_context().autocommit_block() if is_script else nullcontext():
        for table, items in _define_tables().items():
            _create_table(table, items)
        for table, columns in _define_columns().items():
            _add_columns(table, columns)
        _create_indexes(_INDEXES)
        _drop_indexes(_REPLACED_INDEXES)
        if _has_partial_indexes():
            _create_indexes(_PARTIAL_ONLY_INDEXES)
            _drop_indexes(_REPLACED_PARTIAL_INDEXES)


def downgrade() -> None:
    op.execute("UPDATE jobkit_jobs SET state = 'ready' WHERE state = 'fair'")
    op.execute(
        "UPDATE jobkit_jobs SET state = 'cancelled', due_at = NULL WHERE state = 'suspended'"
    )
    op.execute("UPDATE jobkit_jobs SET blocked_on = 'arriving' WHERE blocked_on LIKE 'paused:_%'")
    _drop_indexes(_INDEXES)
    _create_indexes(_REPLACED_INDEXES)
    if _has_partial_indexes():
        _drop_indexes(_PARTIAL_ONLY_INDEXES)
        _create_indexes(_REPLACED_PARTIAL_INDEXES)
    for table, columns in _define_columns().items():
        for column in columns:
            op.drop_column(table, column.name)
    for table in _define_tables():
        op.drop_table(table)


def _has_partial_indexes() -> bool:
    return op.get_context().dialect.name in ("postgresql", "sqlite")


def _is_concurrent() -> bool:
    is_transactional = context.config.attributes.get("is_transactional")
    return op.get_context().dialect.name == "postgresql" and not is_transactional


def _create_table(name: str, items: list[Any]) -> None:
    options: dict[str, Any] = {}
    for dialect in ("mysql", "mariadb"):
        options |= {f"{dialect}_charset": "utf8mb4", f"{dialect}_collate": "utf8mb4_bin"}
    columns = [item for item in items if not isinstance(item, Index)]
    op.create_table(name, *columns, if_not_exists=True, **options)
    is_repeatable = _has_partial_indexes()  # MySQL has no CREATE INDEX IF NOT EXISTS.
    for index in items:
        if isinstance(index, Index):
            op.create_index(index.name, name, index.expressions, if_not_exists=is_repeatable)


def _add_columns(table: str, columns: list[Column[Any]]) -> None:
    dialect = op.get_context().dialect
    if dialect.name != "postgresql":
        for column in columns:
            op.add_column(table, column)
        return
    additions = ", ".join(
        f"ADD COLUMN IF NOT EXISTS {CreateColumn(column).compile(dialect=dialect)}"
        for column in columns
    )
    # Enqueues wait behind an ALTER TABLE that waits for its lock, so it times out and retries.
    # The weaker lock blocks no enqueue, and makes autovacuum yield.
    op.execute(
        f"DO $$ BEGIN LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE;"
        " LOOP BEGIN SET LOCAL lock_timeout = '200ms';"
        f" ALTER TABLE {table} {additions}; EXIT;"
        " EXCEPTION WHEN lock_not_available THEN PERFORM pg_sleep(0.5); END; END LOOP; END $$"
    )


def _create_indexes(indexes: _Indexes) -> None:
    if _is_concurrent():
        _drop_indexes(indexes)  # An interrupted build leaves an invalid index.
    for name, (table, columns, predicate) in indexes.items():
        op.create_index(
            name,
            table,
            columns.split(),
            postgresql_concurrently=_is_concurrent(),
            postgresql_where=text(predicate) if predicate else None,
            sqlite_where=text(predicate) if predicate else None,
        )


def _drop_indexes(indexes: _Indexes) -> None:
    is_concurrent = _is_concurrent()
    for name, (table, _, _) in indexes.items():
        op.drop_index(name, table, if_exists=is_concurrent, postgresql_concurrently=is_concurrent)
