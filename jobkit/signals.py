"""Every event in a job's life, as a blinker signal. Logs, metrics and traces only listen.

    @signals.performed.connect
    def report(app, *, job, outcome, **_):
        ...

The sender is the Flask app. A listener's own error is logged and changes nothing.
"""

import logging
from collections.abc import Callable
from typing import Any

from blinker import NamedSignal

_logger = logging.getLogger("jobkit")


class Signal(NamedSignal):
    """A signal whose emitter can skip building its fields when no receiver is active."""

    def __init__(self, name: str, doc: str, *, logged_as_info: bool = False) -> None:
        super().__init__(name, doc)
        self._log_listener_count = int(logged_as_info)
        self._log_listeners: tuple[Callable[..., None], ...] = ()

    def connect_log[F: Callable[..., None]](self, listener: F) -> F:
        """Connect the log's listener, which `emit` calls directly while it is the only one."""
        self._log_listeners = (listener,)
        return self.connect(listener)

    def has_active_receivers(self) -> bool:
        """False when the only listener is the log, and the log would drop the line."""
        listener_count = len(self.receivers)
        return listener_count > self._log_listener_count or (
            listener_count > 0 and _logger.isEnabledFor(logging.INFO)
        )

    def emit(self, sender: object, /, **fields: Any) -> None:
        """Like `send`, except that a listener cannot fail the job or its worker."""
        log_listeners, receivers = self._log_listeners, self.receivers
        is_log_only = (
            len(receivers) == len(log_listeners) == 1 and id(log_listeners[0]) in receivers
        )
        for listener in log_listeners if is_log_only else self.receivers_for(sender):
            try:
                listener(sender, **fields)
            except Exception:
                _logger.exception("A listener of jobkit.signals.%s failed", self.name)


enqueuing = Signal("enqueuing", "`job` is about to be serialised. Its metadata may still change.")
enqueued = Signal("enqueued", "`job` went to `adapter` as `payload`.", logged_as_info=True)
enqueued_all = Signal("enqueued_all", "`payloads` went to `adapter` in bulk.", logged_as_info=True)
enqueue_aborted = Signal("enqueue_aborted", "A callback stopped `job` before `adapter`.")
enqueue_failed = Signal("enqueue_failed", "`payloads` did not reach `adapter`, due to `error`.")
left_uncommitted = Signal("left_uncommitted", "A transaction with jobs was left open; see `error`.")

perform_started = Signal(
    "perform_started", "`job` starts from `payload`, records not yet loaded.", logged_as_info=True
)
performed = Signal(
    "performed",
    "A run of `job` from `payload` ended in `outcome`, after `seconds`.",
    logged_as_info=True,
)
perform_aborted = Signal("perform_aborted", "A callback aborted the run of `job`.")
retry_scheduled = Signal("retry_scheduled", "`job` runs again in `wait` seconds, due to `error`.")
retry_stopped = Signal("retry_stopped", "`job` has no attempt left for `error`.")
discarded = Signal("discarded", "`job` was discarded due to `error`.")
class_missing = Signal("class_missing", "The class of `payload` was not found; see `outcome`.")
crashed = Signal("crashed", "The process that held `job_id`, of `job_class`, died. See `state`.")

step_started = Signal("step_started", "`job` starts `step`, or resumes it.", logged_as_info=True)
step_skipped = Signal("step_skipped", "`job` skips the finished step called `name`.")
step_completed = Signal(
    "step_completed", "`job` completed `step` in `seconds`.", logged_as_info=True
)

mail_delivered = Signal("mail_delivered", "`message` went to `destination`, except `refused`.")

supervisor_started = Signal("supervisor_started", "A supervisor is about to start its workers.")
supervisor_stopped = Signal("supervisor_stopped", "A supervisor's workers have all ended.")
worker_started = Signal("worker_started", "A worker for `queues` is about to claim its first job.")
worker_stopped = Signal("worker_stopped", "A worker for `queues` is about to exit.")
