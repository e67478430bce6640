"""Enqueuing many jobs with few statements."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from jobkit.core.app_state import AppState, get_app_state
from jobkit.core.definition import check_job_class
from jobkit.core.enqueue import pipeline
from jobkit.core.enqueue.pipeline import PreparedJobs, prepare_job
from jobkit.core.enqueue.queue_write import QueueWrite
from jobkit.core.enqueue.transaction import postpone_write, send_immediately, store_early
from jobkit.orm import listeners

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from jobkit.core.adapter import Adapter
    from jobkit.core.job import Job
    from jobkit.orm.transactions import Transaction, TransactionScope

MAX_CHUNK_JOBS = 1000
MAX_CHUNK_BYTES = 4_000_000  # Within MariaDB's default packet of 16 MB, escaping included.
# The first chunk is smaller, so that the database starts work while the second is built.
_FIRST_CHUNK_JOBS = 330


def perform_all_later(jobs: Iterable[Job]) -> None:
    """Enqueue many jobs with few statements.

    Each job gets its enqueue callbacks, and commits or rolls back as if `jobs` had enqueued it
    when it yielded it. Outside a transaction and a request, jobs are stored up to a thousand at a
    time, in bounded memory, and an error leaves those before it enqueued.
    """
    enqueuer = BulkEnqueuer(get_app_state())
    try:
        for job in jobs:
            enqueuer.add(job)
    finally:
        enqueuer.flush()


class BulkEnqueuer:
    """Buffers consecutive jobs of one adapter and one transaction scope, and sends them in chunks.

    A chunk joins its scope with its first job, so a commit or rollback by the iterable covers it.
    """

    def __init__(self, app_state: AppState) -> None:
        self._app_state = app_state
        self._job_class: type | None = None
        self._adapter: Adapter | None = None
        self._chunk: PreparedJobs | None = None
        self._chunk_bytes = 0
        self._chunk_scope: TransactionScope | None = None
        self._max_jobs = _FIRST_CHUNK_JOBS
        self._in_flight: tuple[PreparedJobs, Callable[[], None]] | None = None
        self._transaction: Transaction | None = None
        self._state_token: object = None
        self._reader: Session | None = None  # The session, if its transaction has only read.

    def add(self, job: Job) -> None:
        if type(job) is not self._job_class:
            self._select_adapter(type(job))
        if (job._options and job._options.immediately) or job._definition.has_around_enqueue:
            self.flush()  # These need a send of their own.
            pipeline.enqueue_job(self._app_state, job)
            return
        if (chunk := self._chunk) is None:
            assert self._adapter
            chunk = self._chunk = PreparedJobs(self._adapter, self._app_state.now())
        prepare_job(chunk, job)
        if (payload := job._payload) is None:
            return  # A callback aborted it.
        if len(chunk.payloads) == 1:
            self._join_scope(chunk)
        elif (chunk.write and not chunk.write.is_buffered) or (
            (
                self._state_token is not listeners.state_token
                # Neither an assignment nor `delete()` emits an event.
                or (
                    (reader := self._reader)
                    and (reader.identity_map.check_modified() or reader.deleted)
                )
            )
            and self._get_write_scope() is not self._chunk_scope
        ):
            chunk = self._move_to_new_chunk(chunk, job)
        self._chunk_bytes += len(payload.arguments)
        if len(chunk.payloads) >= self._max_jobs or self._chunk_bytes >= MAX_CHUNK_BYTES:
            self._max_jobs = MAX_CHUNK_JOBS
            self._send_chunk()

    def flush(self) -> None:
        self._send_chunk()
        self._wait_for_send()

    def _select_adapter(self, cls: type[Job]) -> None:
        check_job_class(cls)
        adapter = self._app_state.get_job_adapter(cls)
        if adapter is not self._adapter:
            self.flush()
            if adapter.has_single_writer:  # No server works in parallel with this process.
                self._max_jobs = MAX_CHUNK_JOBS
        self._job_class, self._adapter = cls, adapter

    def _get_write_scope(self) -> TransactionScope | None:
        self._state_token, self._reader = listeners.state_token, None
        transaction = self._transaction = self._app_state.session.get_transaction()
        if transaction is None or not transaction.is_active():
            return None
        if transaction.has_tracked_writes():
            return transaction.scope
        self._reader = transaction.session
        return None

    def _join_scope(self, chunk: PreparedJobs) -> None:
        transaction = self._app_state.session.get_write_transaction()
        chunk.write = postpone_write(transaction, chunk.adapter, chunk.payloads)
        self._chunk_scope = self._get_write_scope()

    def _move_to_new_chunk(self, chunk: PreparedJobs, job: Job) -> PreparedJobs:
        """Send `chunk` without `job`, its last, which belongs to another scope."""
        new_chunk = job._enqueue_status = PreparedJobs(chunk.adapter, chunk.now)
        new_chunk.payloads.append(chunk.payloads.pop())
        if chunk.after_callbacks and chunk.after_callbacks[-1][1] is job:
            new_chunk.after_callbacks.append(chunk.after_callbacks.pop())
        self._send_chunk()
        self._chunk = new_chunk
        self._join_scope(new_chunk)
        return new_chunk

    def _send_chunk(self) -> None:
        chunk, self._chunk, self._chunk_bytes = self._chunk, None, 0
        self._wait_for_send()
        if not (chunk and chunk.payloads):
            return
        adapter, scope = chunk.adapter, self._get_write_scope()
        if isinstance(chunk.write, QueueWrite):
            if chunk.write.is_buffered and self._transaction and scope:
                pipeline.run_send(chunk, store_early, self._transaction, chunk.write)
        elif adapter.has_single_writer:
            chunk.write = pipeline.run_send(chunk, send_immediately, adapter, chunk.payloads)
        elif wait := pipeline.run_send(chunk, adapter.start_enqueue, chunk.payloads):
            self._in_flight = chunk, wait
            return
        pipeline.complete_enqueue(chunk)

    def _wait_for_send(self) -> None:
        if self._in_flight:
            (chunk, wait), self._in_flight = self._in_flight, None
            pipeline.run_send(chunk, wait)
            pipeline.complete_enqueue(chunk)
