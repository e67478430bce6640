"""The tables. Times are epoch seconds, and JSON is kept as text, which every database accepts."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    Row,
    Select,
    String,
    Table,
    Text,
    false,
    func,
    text,
)
from sqlalchemy.dialects.mysql import LONGTEXT

REVISION = "0002"

# Another job in the process can cause a crash, so a job is first isolated and fails only later.
CRASHES_TO_ISOLATE = 2
CRASHES_TO_FAIL = 5

# The stored states of a ready job. An `isolated` job needs a process that runs no other job, and
# a `fair` job is claimed in turn with the other values of `share_key`.
READY_STATES = ("ready", "isolated", "fair")
WAITING = ("scheduled", "blocked", "suspended", *READY_STATES)
ENDED = ("finished", "failed", "discarded", "cancelled")
# The `blocked_on` of a job that admission has not yet evaluated.
PENDING_ADMISSION = "arriving"
# With its queue's name, the `blocked_on` of a limited job in a paused queue.
PAUSED_PREFIX = "paused:"

type AnyRow = Row[*tuple[Any, ...]]
type AnySelect = Select[*tuple[Any, ...]]
type Condition = ColumnElement[bool]

metadata = MetaData()

_Json = Text().with_variant(LONGTEXT(), "mysql", "mariadb")
_Serial = BigInteger().with_variant(Integer(), "sqlite")


def _binary_string(length: int) -> String:
    """Text that is compared byte by byte. MySQL gets that from the table's collation."""
    return String(length).with_variant(String(length, collation="C"), "postgresql")


def _define_table(name: str, *items: Any, **options: Any) -> Table:
    for dialect in ("mysql", "mariadb"):
        options |= {f"{dialect}_charset": "utf8mb4", f"{dialect}_collate": "utf8mb4_bin"}
    return Table(name, metadata, *items, **options)


def _define_partial_index(name: str, columns: str, predicate: str | None = None) -> Index:
    """By default it omits the rows whose first column is NULL. On MySQL it omits no rows."""
    names = columns.split()
    where = text(predicate or f"{names[0]} IS NOT NULL")
    return Index(name, *names, postgresql_where=where, sqlite_where=where)


def _skip_on_mysql(index: Index) -> Index:
    """For a partial index that would cost too much with every row in it."""
    return index.ddl_if(dialect=("postgresql", "sqlite"))  # type: ignore[arg-type]


def _define_job_columns() -> list[Column[Any]]:
    return [
        Column("job_id", _binary_string(36), nullable=False),
        Column("job_class", _binary_string(255), nullable=False),
        Column("queue", _binary_string(100), nullable=False),
        Column("priority", Integer, nullable=False),
        Column("state", _binary_string(10), nullable=False),
        Column("executions", Integer, nullable=False, server_default="0"),
        Column("enqueued_at", Double, nullable=False),
        Column("scheduled_at", Double),
        Column("started_at", Double),
        Column("batch_id", _binary_string(36)),
        Column("duplicate_of", _binary_string(36)),
        Column("error_class", _binary_string(255)),
        Column("arguments", _Json, nullable=False),
        Column("flow", _Json),
        Column("steps", _Json),
        Column("progress", _Json),
        Column("result", _Json),
        Column("errors", _Json),
    ]


def _define_added_job_columns() -> list[Column[Any]]:
    """The columns of revision 0002, which come last in both tables."""
    return [
        Column("share_key", _binary_string(32)),
        Column("share_weight", Double),
        # A Bloom signature of the records among the arguments: NULL if none, -1 if unknown.
        Column("record_signature", BigInteger, server_default="-1"),
        Column("error_fingerprint", BigInteger),
    ]


# Unfinished jobs. The app's transaction can mark one finished or cancelled before it is archived.
jobs = _define_table(
    "jobkit_jobs",
    Column("id", _Serial, primary_key=True),
    *_define_job_columns(),
    Column("due_at", Double),  # Set exactly while it is scheduled.
    Column("blocked_on", _binary_string(120)),  # Set exactly while it is blocked.
    Column("worker_id", BigInteger),  # The fence: only this worker's writes count.
    Column("stop", _binary_string(10)),
    Column("crashes", Integer, nullable=False, server_default="0"),
    Column("sealed", Boolean, nullable=False, server_default=false()),  # Started; at most once.
    Column("attempts", _Json),
    *_define_added_job_columns(),
    Column("expires_at", Double),  # Cleared by its first run.
    Index("jobkit_jobs_job_id", "job_id", unique=True),
    Index("jobkit_jobs_line", "state", "queue", "priority", "id"),
    _define_partial_index("jobkit_jobs_due", "due_at"),
    _define_partial_index("jobkit_jobs_blocked", "blocked_on priority id"),
    _define_partial_index("jobkit_jobs_batch", "batch_id"),
    _define_partial_index("jobkit_jobs_expiry", "expires_at"),
    # Not `state = 'fair'`: SQLite would prepare each statement with a state parameter anew.
    _define_partial_index(
        "jobkit_jobs_fair",
        "state queue priority share_key id",
        "share_key IS NOT NULL AND worker_id IS NULL",
    ),
    _skip_on_mysql(_define_partial_index("jobkit_jobs_record", "record_signature")),
    _skip_on_mysql(_define_partial_index("jobkit_jobs_error", "error_class")),
    sqlite_autoincrement=True,  # Cursors and holds rely on ids that are never reused.
)

history = _define_table(
    "jobkit_history",
    Column("id", BigInteger, nullable=False, autoincrement=False),
    *_define_job_columns(),
    Column("finished_at", Double, nullable=False),
    *_define_added_job_columns(),
    PrimaryKeyConstraint("job_id", "id"),
    Index("jobkit_history_ended", "state", "finished_at"),
    _define_partial_index("jobkit_history_batch", "batch_id job_id"),
    _define_partial_index("jobkit_history_record", "record_signature"),
    # Groups failures without reading their tracebacks.
    _skip_on_mysql(
        _define_partial_index(
            "jobkit_history_failures",
            "state job_class error_class error_fingerprint finished_at",
            "state = 'failed'",
        )
    ),
)

# A job's slot in a limit, a rate or a unique key. Releasing it sets `until`. It counts until
# admission deletes it and, in the same transaction, admits the next waiter.
holds = _define_table(
    "jobkit_holds",
    Column("id", _Serial, primary_key=True),
    Column("name", _binary_string(120), nullable=False),
    Column("job_row", BigInteger, nullable=False),
    Column("lingers", Double, nullable=False),
    Column("until", Double),
    Index("jobkit_holds_key", "name", "id"),
    Index("jobkit_holds_job", "job_row"),
    _define_partial_index("jobkit_holds_until", "until"),
)

batches = _define_table(
    "jobkit_batches",
    Column("batch_id", _binary_string(36), primary_key=True),
    Column("callbacks", _Json, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    Index("jobkit_batches_finished", "finished_at"),
)

# A batch's counts are sums over these rows, so that no two transactions contend for a counter.
batch_entries = _define_table(
    "jobkit_batch_entries",
    Column("id", _Serial, primary_key=True),
    Column("batch_id", _binary_string(36), nullable=False),
    Column("added", Integer, nullable=False),
    Column("failed", Integer, nullable=False),
    Index("jobkit_batch_entries_batch", "batch_id"),
)

schedules = _define_table(
    "jobkit_schedules",
    Column("name", _binary_string(200), primary_key=True),
    Column("from_file", Boolean, nullable=False),
    Column("schedule", _Json, nullable=False),
    Column("zone", _binary_string(100), nullable=False),
    Column("catch_up", _binary_string(10), nullable=False),
    Column("description", _Json),
    Column("payload", _Json, nullable=False),
    Column("last_tick", Double),
    Column("next_tick", Double, nullable=False),
    Index("jobkit_schedules_next", "next_tick"),
)

processes = _define_table(
    "jobkit_processes",
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("supervisor_id", BigInteger),  # None on a supervisor's own row.
    Column("hostname", _binary_string(255), nullable=False),
    Column("pid", Integer, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("heartbeat_at", Double, nullable=False),
    Column("details", _Json, nullable=False),
    Column("activity", _Json),  # The jobs that a worker runs now, with their progress.
)

pauses = _define_table("jobkit_pauses", Column("queue", _binary_string(100), primary_key=True))

lost_workers = _define_table(
    "jobkit_lost_workers",
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("hostname", _binary_string(255), nullable=False),
    Column("pid", Integer, nullable=False),
    Column("lost_at", Double, nullable=False),
    Column("reason", _Json, nullable=False),
    Column("job_count", Integer, nullable=False),
    Column("queues", _Json, nullable=False),
)

# Writes that committed in an app database and have yet to reach their adapter.
outbox = _define_table(
    "jobkit_outbox",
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
)

# The outbox entries that this queue has applied, so that a redelivery is ignored.
outbox_receipts = _define_table(
    "jobkit_outbox_receipts",
    Column("entry_id", _binary_string(36), primary_key=True),
    Column("created_at", Double, nullable=False),
    Index("jobkit_outbox_receipts_created", "created_at"),
)

# One row for each call that a workflow has made. `workflow_history.Entry` describes the columns.
workflow_entries = _define_table(
    "jobkit_workflow_entries",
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
    _define_partial_index("jobkit_workflow_entries_batch", "batch_id"),
)

# Events that have been sent and not yet consumed.
workflow_events = _define_table(
    "jobkit_workflow_events",
    Column("id", _Serial, primary_key=True),
    Column("workflow_id", _binary_string(36), nullable=False),
    Column("name", _binary_string(100), nullable=False),
    Column("payload", _Json, nullable=False),
    Column("sent_at", Double, nullable=False),
    Index("jobkit_workflow_events_line", "workflow_id", "id"),
)

# Requests to check a workflow. Rows exist only for a moment.
workflow_wakeups = _define_table(
    "jobkit_workflow_wakeups",
    Column("id", _Serial, primary_key=True),
    Column("workflow_id", _binary_string(36), nullable=False),
)

# How batch members ended: all of a workflow's children, and other members that keep a result.
results = _define_table(
    "jobkit_results",
    Column("id", _Serial, primary_key=True),
    Column("batch_id", _binary_string(36), nullable=False),
    Column("job_id", _binary_string(36), nullable=False),
    Column("state", _binary_string(10)),
    Column("result", _Json),
    Column("error_class", _binary_string(255)),
    Column("awaited_job_id", _binary_string(36)),  # The unended job that it was merged into.
    Index("jobkit_results_batch", "batch_id"),
    _define_partial_index("jobkit_results_awaited", "awaited_job_id"),
)

# Alembic's own table. Its one row is also the lock that admission takes.
version = Table(
    "jobkit_version",
    metadata,
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="jobkit_version_pkc"),
)


def skip_index(column: Column[str]) -> ColumnElement[str]:
    """Prevent an index scan on `column`, which stale statistics can favor over a key lookup."""
    return func.coalesce(column, text("''"))
