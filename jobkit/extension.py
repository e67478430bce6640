"""The Flask extension."""

import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, overload
from weakref import WeakKeyDictionary, WeakSet

from flask import (
    Flask,
    Response,
    got_request_exception,
    request_finished,
    request_started,
    request_tearing_down,
)
from sqlalchemy.orm import scoped_session

from jobkit.adapters.solid import SolidAdapter
from jobkit.adapters.stored import get_store_adapter
from jobkit.admin import operations, queries, results, schedules, statistics, workflows
from jobkit.admin.metadata_listeners import register_metadata_listeners
from jobkit.admin.queries import STATES, BatchRecord, JobFilter, JobList, JobRecord, State
from jobkit.admin.search import build_value_search
from jobkit.cli import jobs
from jobkit.config.durations import Duration
from jobkit.config.recurring_file import CatchUp
from jobkit.core.app_state import AppState, find_app_state, get_app_state
from jobkit.core.batch import Batch
from jobkit.core.enqueue import by_name, deferred
from jobkit.core.job import Job
from jobkit.core.workflows.events import Event
from jobkit.core.workflows.workflow import AsyncReturns, Returns
from jobkit.errors import JobKitError, UnsupportedFeature
from jobkit.orm.listeners import register_session_listeners
from jobkit.utils.logging import logger

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import async_sessionmaker

_logged_errors: WeakKeyDictionary[AppState, str] = WeakKeyDictionary()


class JobKit:
    """Set it up with `JobKit(app)` or `kit.init_app(app)`, before or after `db.init_app(app)`.

    Flask-SQLAlchemy is detected automatically. For plain SQLAlchemy, pass a `scoped_session`.
    With `async_session`, each async job has an `AsyncSession` as `self.session`.
    """

    def __init__(
        self,
        app: Flask | None = None,
        *,
        session: scoped_session[Any] | None = None,
        async_session: async_sessionmaker[Any] | None = None,
    ) -> None:
        if session is not None and not isinstance(session, scoped_session):
            raise TypeError(
                "session= takes a scoped_session, as in scoped_session(sessionmaker(engine))."
            )
        if async_session is not None and not _is_async_sessionmaker(async_session):
            raise TypeError(
                "async_session= takes an async_sessionmaker, as in async_sessionmaker(engine)."
            )
        self._session, self._async_session = session, async_session
        self._app_states: WeakSet[AppState] = WeakSet()
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """Add jobkit to an app. It reads no config, opens no connection and starts no thread."""
        app_state = app.extensions["jobkit"] = AppState(app, self._session, self._async_session)
        self._app_states.add(app_state)
        app.cli.add_command(jobs)
        register_session_listeners()
        register_metadata_listeners()
        request_started.connect(_on_request_started, app)
        request_finished.connect(_on_request_finished, app)
        got_request_exception.connect(_suppress_uncommitted_error, app)
        request_tearing_down.connect(deferred.tear_down_request, app)

    def close(self) -> None:
        """Stop the app's job threads and close the queue's connections. Exit does this too."""
        self._get_app_state().close()

    def enqueue_by_name(
        self,
        name: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **set_options: Any,
    ) -> Job:
        """Enqueue a job by its dotted class name, for another service that shares the queue."""
        return by_name.enqueue_by_name(self._get_app_state(), name, args, kwargs, set_options)

    def find(self, job_id: str) -> JobRecord | None:
        """Return the job with this id, or None if it does not exist or has been pruned."""
        return queries.find_job(self._get_app_state(), job_id)

    def counts(self) -> dict[State, int]:
        """Return the number of jobs in each state."""
        return queries.count_jobs_by_state(self._get_app_state())

    def query(
        self,
        *,
        state: State | None = None,
        queue: str | None = None,
        job_class: type[Job] | str | None = None,
        argument: object = None,
    ) -> JobList:
        """Return the matching jobs, oldest first, as a lazy sequence.

        `job_class` is a class, its dotted name, or its unqualified name. `argument` is a record,
        its text form such as "Order:7", or a scalar. A masked argument matches nothing.
        """
        if state is not None and state not in STATES:
            raise ValueError(f"{state!r} is not a state. Use one of {', '.join(STATES)}.")
        if isinstance(job_class, type):
            names = (job_class._definition.name, *vars(job_class).get("aliases", ()))
        else:
            names = () if job_class is None else (job_class,)
        app_state = self._get_app_state()
        job_filter = JobFilter(
            states=(state,) if state else STATES,
            queue=queue,
            job_classes=names,
            searches=() if argument is None else (build_value_search(app_state, argument),),
        )
        return queries.list_jobs(app_state, job_filter)

    def get_statistics(self, since: Duration | datetime = 3600) -> list[statistics.ClassStatistics]:
        """Return each class's outcome counts, and its wait and run times, ordered by name.

        `since` is a time, or a duration before now.
        """
        return statistics.get_statistics(self._get_app_state(), since)

    def retry(self, job_id: str) -> bool:
        """Requeue a failed job and reset its attempts. Return False if it is not failed."""
        return operations.retry_job(self._get_app_state(), job_id)

    def discard(self, job_id: str) -> bool:
        """Discard a failed or waiting job. Return False if it is neither."""
        return operations.discard_job(self._get_app_state(), job_id)

    def cancel(self, job_id: str) -> operations.Cancellation:
        """Cancel a job. The cancellation commits or rolls back with the app's transaction.

        Return "cancelled" if it will not run, "requested" if it is running, or "too_late".
        """
        return operations.cancel_job(self._get_app_state(), job_id)

    def reschedule(
        self, job_id: str, wait: Duration = 0, *, wait_until: datetime | None = None
    ) -> bool:
        """Move a scheduled job or a waiting retry, by default to now. Return whether it moved."""
        return operations.reschedule_job(self._get_app_state(), job_id, wait, wait_until)

    @overload
    def send_event(self, job_id: str, event: Event[bool]) -> bool: ...
    @overload
    def send_event[T](self, job_id: str, event: Event[T], payload: T) -> bool: ...
    def send_event(self, job_id: str, event: Event[Any], payload: Any = True) -> bool:
        """Send an event to a workflow. It commits or rolls back with the app's transaction.

        Return whether the workflow was still open.
        """
        return workflows.send_event(self._get_app_state(), job_id, event, payload)

    @overload
    def wait_for_result[R](self, job_or_id: AsyncReturns[R], timeout: Duration) -> R: ...
    @overload
    def wait_for_result[R](self, job_or_id: Returns[R], timeout: Duration) -> R: ...
    @overload
    def wait_for_result(self, job_or_id: str, timeout: Duration) -> Any: ...
    def wait_for_result(self, job_or_id: Any, timeout: Duration) -> Any:
        """Block until a job that keeps its result has ended, and return that result.

        Raise `JobFailed` if it ends in another state than `finished`, or `TimeoutError`.
        """
        return results.wait_for_result(self._get_app_state(), job_or_id, timeout)

    def pause(self, queue: str) -> None:
        """Stop workers from claiming jobs from `queue`. It still accepts jobs."""
        operations.pause_queue(self._get_app_state(), queue)

    def resume(self, queue: str) -> None:
        """Undo `pause`."""
        operations.resume_queue(self._get_app_state(), queue)

    def batch(
        self,
        jobs: Iterable[Job],
        *,
        on_success: Job | None = None,
        on_failure: Job | None = None,
        on_finish: Job | None = None,
    ) -> Batch:
        """Store `jobs` atomically. Each callback is enqueued once, after the last job ends.

        A failed or cancelled member triggers `on_failure`. `on_finish` runs in either case.
        """
        callbacks = {"on_success": on_success, "on_failure": on_failure, "on_finish": on_finish}
        app_state = self._get_app_state()
        try:
            adapter = get_store_adapter(app_state)
        except UnsupportedFeature:
            app_state.adapter.require("batches", "kit.batch()")
            raise
        return Batch.create(adapter, jobs, callbacks)

    def find_batch(self, batch_id: str) -> BatchRecord | None:
        """Return the batch with this id, or None if it does not exist or has been pruned."""
        return queries.find_batch(self._get_app_state(), batch_id)

    def schedule(
        self,
        key: str,
        job: Job,
        schedule: str,
        *,
        catch_up: CatchUp = "latest",
        description: str | None = None,
    ) -> None:
        """Enqueue a copy of `job` at each tick, replacing any schedule with the same `key`."""
        schedules.save_schedule(self._get_app_state(), key, job, schedule, catch_up, description)

    def unschedule(self, key: str) -> None:
        """Remove a schedule that `schedule` added. An unknown `key` is ignored."""
        schedules.delete_schedule(self._get_app_state(), key)

    def _get_app_state(self) -> AppState:
        if find_app_state() is None and len(self._app_states) == 1:
            return next(iter(self._app_states))
        return get_app_state()


def _on_request_started(app: Flask, **_: object) -> None:
    app_state: AppState = app.extensions["jobkit"]
    deferred.start_request(app_state)
    if time.monotonic() < app_state.retry_worker_at:
        return
    try:
        if app_state.settings.run_worker:
            if isinstance(adapter := app_state.adapter, SolidAdapter):
                adapter.work_in_background()
            else:
                adapter.check()
    except JobKitError as error:  # Requests that enqueue nothing must still succeed.
        app_state.retry_worker_at = time.monotonic() + 2
        if _logged_errors.get(app_state) != str(error):
            _logged_errors[app_state] = str(error)
            logger.error("Jobs are not being worked. %s", error)


def _on_request_finished(app: Flask, response: Response, **_: object) -> None:
    if response.status_code >= 400:  # Flask has converted an `abort(404)` to a response.
        _suppress_uncommitted_error(app)
    deferred.finish_request()


def _suppress_uncommitted_error(app: Flask, **_: object) -> None:
    if transaction := app.extensions["jobkit"].session.get_transaction():
        transaction.suppress_uncommitted_error()


def _is_async_sessionmaker(value: object) -> bool:
    from sqlalchemy.ext.asyncio import async_sessionmaker

    return isinstance(value, async_sessionmaker)
