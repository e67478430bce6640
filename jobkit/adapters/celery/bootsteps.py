"""The consumer bootsteps that apply on every broker."""

from contextlib import suppress
from typing import Any

from celery import bootsteps
from celery import signals as celery_signals
from celery.concurrency import prefork
from celery.worker import state
from celery.worker.consumer import Tasks

from jobkit import signals
from jobkit.adapters.broker import job_process
from jobkit.adapters.broker.worker_plan import WorkerPlan
from jobkit.adapters.celery.pool import TaskPool
from jobkit.adapters.celery.task import TASK_NAME, PerformTask

_POLL_INTERVAL = 0.5


class ConsumeMatchingQueues(bootsteps.StartStopStep):  # type: ignore[misc]
    """Subscribes to new queues that match the patterns, and stops the worker after a drain."""

    requires = (Tasks,)

    def __init__(self, consumer: Any, **options: Any) -> None:
        """Runs before the pool forks, so every process shares the loaded app."""
        super().__init__(consumer, **options)
        self._adapter = consumer.app.tasks[TASK_NAME].adapter
        self._plan = _get_plan(consumer)
        self._timer: Any = None
        self._idle_task_count: int | None = None
        celery_signals.worker_ready.connect(self._on_worker_ready)

    def start(self, consumer: Any) -> None:
        self._timer = consumer.timer.call_repeatedly(_POLL_INTERVAL, self._poll_queues, (consumer,))

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()

    def _poll_queues(self, consumer: Any) -> None:
        with suppress(*self._adapter.broker_errors):  # The consumer reconnects by itself.
            names = self._adapter.match_queues(self._plan.patterns)
            subscribed_names = {queue.name for queue in consumer.task_consumer.queues}
            for name in names:
                if name not in subscribed_names:
                    consumer.add_task_queue(self._adapter.get_queue(name).name)
            if self._plan.drain:
                self._stop_if_drained(consumer, names)

    def _stop_if_drained(self, consumer: Any, names: list[str]) -> None:
        """Stop after two consecutive idle polls: a single poll could miss a job in transit."""
        channel = consumer.task_consumer.channel
        is_passive = self._adapter.is_rabbitmq  # Redis has no queue while it is empty.
        is_busy = state.reserved_requests or any(
            channel.queue_declare(name, passive=is_passive).message_count for name in names
        )
        is_busy = is_busy or self._adapter.drain_outbox()
        task_count = state.all_total_count[0]
        if not is_busy and self._idle_task_count == task_count:
            state.should_stop = 0
        self._idle_task_count = None if is_busy else task_count

    def _on_worker_ready(self, **_: object) -> None:
        self._plan.report_ready()


class PrepareProcesses(bootsteps.Step):  # type: ignore[misc]
    """Runs jobkit's start and stop hooks in each pool process."""

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self._adapter = consumer.app.tasks[TASK_NAME].adapter
        self._patterns = _get_plan(consumer).patterns
        self._has_own_pool = consumer.controller.pool_cls is TaskPool
        if issubclass(consumer.controller.pool_cls, prefork.TaskPool):
            celery_signals.worker_process_init.connect(self._on_process_start)
        else:  # Jobs run in this process.
            self._on_process_start()
        celery_signals.worker_process_shutdown.connect(self._on_process_stop)

    def _on_process_start(self, **_: object) -> None:
        if self._has_own_pool:
            job_process.start_process_group()
        signals.worker_started.emit(self._adapter.app_state.app, queues=self._patterns)
        self._adapter.start_outbox_relay()

    def _on_process_stop(self, **_: object) -> None:
        signals.worker_stopped.emit(self._adapter.app_state.app, queues=self._patterns)


def _get_plan(consumer: Any) -> WorkerPlan:
    """Return the plan of `jobkit work`, or the equivalent under `celery worker`."""
    task: PerformTask = consumer.app.tasks[TASK_NAME]
    has_explicit_queues = bool(consumer.controller.options.get("queues"))
    return task.plan or WorkerPlan(() if has_explicit_queues else ("*",))
