"""Stores the progress of a worker's long-running jobs, and reads their cancel requests."""

import time

from jobkit.runtime.worker.thread_pool import SHORT_JOB_THRESHOLD, ThreadPool
from jobkit.store import admission, claims, processes
from jobkit.store.connections import Store

_REPORT_INTERVAL = 0.25
_INTERVAL_PER_ASYNC_JOB = 0.0001
_MAX_LISTED_JOBS = 1000  # Beyond these, only the jobs that report progress.


class JobMonitor:
    def __init__(self, store: Store, pool: ThreadPool) -> None:
        self._store, self._pool = store, pool
        self._recorded_start_rows: set[int] = set()
        self._reported_activity: list[processes.Activity] = []
        self._poll_at = self._report_at = 0.0

    def tick(self) -> None:
        now = time.monotonic()
        if now < self._poll_at:
            return
        # A pass takes time in proportion to the running jobs, so thousands are polled less often.
        min_interval = len(self._pool.async_runs) * _INTERVAL_PER_ASYNC_JOB
        self._poll_at = now + max(SHORT_JOB_THRESHOLD / 2, min_interval)
        running = [
            (state, state.payload)
            for run, state in self._pool.get_running_jobs()
            if now - run.started_at > SHORT_JOB_THRESHOLD
        ]
        flow_rows = {payload.row for _, payload in running if payload.flow}
        if started_rows := flow_rows - self._recorded_start_rows:
            admission.record_starts(self._store, list(started_rows))
        self._recorded_start_rows = flow_rows
        if now < self._report_at:
            return
        activity = [
            processes.Activity(payload.job_id, payload.job_class, state.progress)
            for index, (state, payload) in enumerate(running)
            if index < _MAX_LISTED_JOBS or state.progress
        ]
        if activity != self._reported_activity:
            processes.report_activity(self._store, self._pool.worker_id, activity)
            self._reported_activity = activity
        if running:
            self._report_at = now + _REPORT_INTERVAL
            rows = [payload.row for _, payload in running]
            stop_requests = claims.find_stop_requests(self._store, rows)
            for state, payload in running:
                state.stop_reason = state.stop_reason or stop_requests.get(payload.row)
