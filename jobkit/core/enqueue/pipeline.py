"""The one enqueue pipeline: `prepare_job`, then `send_jobs`, then `complete_enqueue`.

A single enqueue, a bulk enqueue, a batch and a recurring job differ only in how many jobs they
prepare before the send.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from jobkit import signals
from jobkit.core.adapter import Adapter
from jobkit.core.app_state import AppState
from jobkit.core.callbacks import Callback, run_after_callbacks, run_before_callbacks, run_chain
from jobkit.core.enqueue.deferred import send_deferred_jobs
from jobkit.core.enqueue.payloads import build_payload
from jobkit.core.enqueue.transaction import send_immediately, send_jobs
from jobkit.errors import Abort, EnqueueError
from jobkit.orm.pending_writes import PendingWrite
from jobkit.payload import Payload
from jobkit.utils.ids import generate_id

if TYPE_CHECKING:
    from jobkit.core.job import Job

type Send = Callable[[Adapter, Sequence[Payload]], PendingWrite | None]


class PreparedJobs(Struct):
    """The jobs of one send. It holds payloads, since holding jobs would slow garbage collection."""

    adapter: Adapter
    now: float
    payloads: list[Payload] = []
    after_callbacks: list[tuple[list[Callback], Job]] = []
    is_complete: bool = False
    write: PendingWrite | None = None  # Set if the send was postponed, or joined a transaction.

    @property
    def is_sent(self) -> bool:
        if self.write and self.write.is_buffered:
            send_deferred_jobs()
        return self.is_complete and not (self.write and self.write.is_dropped)


def enqueue_job(app_state: AppState, job: Job, send: Send = send_jobs) -> None:
    """Send one job inside its callbacks."""
    prepared = PreparedJobs(app_state.get_job_adapter(type(job)), app_state.now())
    prepare_job(prepared, job, send)


def prepare_job(prepared: PreparedJobs, job: Job, send: Send | None = None) -> None:
    """Validate `job`, run its before callbacks and add its payload to `prepared`.

    With `send`, the job is also sent, inside its around callbacks.
    """
    if job._payload:  # A job that was sent before becomes a new job.
        job.job_id, job._payload, job._enqueue_status = generate_id(), None, None
    definition = job._definition
    names = definition.check_call(job.args, job.kwargs)
    if not (chain := definition.enqueue_chain):
        _add_payload(prepared, job, names, send)
        return
    try:
        if send or definition.has_around_enqueue:
            run_chain(chain, job, lambda: _add_payload(prepared, job, None, send))
        else:
            after_callbacks, _ = run_before_callbacks(iter(chain), job)
            _add_payload(prepared, job, None, None)
            prepared.after_callbacks.append((after_callbacks, job))
    except Abort:
        adapter = prepared.adapter
        signals.enqueue_aborted.emit(adapter.app_state.app, job=job, adapter=adapter)


def _add_payload(
    prepared: PreparedJobs, job: Job, names: tuple[str, ...] | None, send: Send | None
) -> None:
    adapter = prepared.adapter
    now = adapter.app_state.now() if job._options else prepared.now
    prepared.payloads.append(build_payload(adapter.app_state, adapter, job, now, names))
    job._enqueue_status = prepared
    if send:
        if job._options and job._options.immediately:
            send = send_immediately
        prepared.write = run_send(prepared, send, adapter, prepared.payloads)
        complete_enqueue(prepared, job)


def run_send[*A, T](prepared: PreparedJobs, send: Callable[[*A], T], *arguments: *A) -> T:
    """Call `send`, and emit `enqueue_failed` for `prepared` if it raises `EnqueueError`."""
    try:
        return send(*arguments)
    except EnqueueError as error:
        adapter, payloads = prepared.adapter, prepared.payloads
        app = adapter.app_state.app
        signals.enqueue_failed.emit(app, payloads=payloads, adapter=adapter, error=error)
        raise


def complete_enqueue(prepared: PreparedJobs, single_job: Job | None = None) -> None:
    """Mark the jobs as sent, emit their signal and run their after callbacks."""
    adapter, payloads, callbacks = prepared.adapter, prepared.payloads, prepared.after_callbacks
    # Each job references `prepared`, which must not keep the other jobs in memory.
    prepared.is_complete, prepared.payloads, prepared.after_callbacks = True, [], []
    app = adapter.app_state.app
    if single_job is None:
        if payloads and signals.enqueued_all.has_active_receivers():
            signals.enqueued_all.emit(app, payloads=payloads, adapter=adapter)
    elif signals.enqueued.has_active_receivers():
        signals.enqueued.emit(app, job=single_job, payload=payloads[0], adapter=adapter)
    for after_callbacks, job in callbacks:
        run_after_callbacks(after_callbacks, job)
