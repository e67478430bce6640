"""Batches: jobs that are stored together, with callbacks that run when all have ended."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from jobkit.arguments import read_call
from jobkit.arguments.canonical import build_fingerprint
from jobkit.core.adapter import Adapter
from jobkit.core.definition import check_job_class
from jobkit.core.enqueue import pipeline
from jobkit.core.enqueue.payloads import make_times_relative
from jobkit.core.enqueue.transaction import send_jobs
from jobkit.core.execution.state import ExecutionState
from jobkit.errors import JobKitError, UnsupportedFeature
from jobkit.utils.ids import generate_id
from jobkit.workflow_history import is_child_batch

if TYPE_CHECKING:
    from jobkit.core.job import Job


class Batch:
    """A handle on a batch. `kit.find_batch(batch.batch_id)` returns its progress."""

    def __init__(
        self, adapter: Adapter, batch_id: str, state: ExecutionState | None = None
    ) -> None:
        self._adapter, self._state = adapter, state
        self._add_counts: Counter[str] = Counter()
        self.batch_id = batch_id

    @classmethod
    def create(
        cls, adapter: Adapter, jobs: Iterable[Job], callbacks: dict[str, Job | None]
    ) -> Batch:
        """Store a new batch. Apps call `kit.batch`."""
        batch = cls(adapter, generate_id())
        prepared = {event: batch._prepare_callback(job) for event, job in callbacks.items() if job}
        batch._store_jobs(jobs, prepared)
        return batch

    @classmethod
    def find_for_run(cls, state: ExecutionState) -> Batch | None:
        """The batch that the running job is a member or a callback of. Apps use `Job.batch`."""
        if state.run is None or is_child_batch(state.payload.batch_id):
            return None
        batch_id = state.payload.batch_id or read_call(state.payload.arguments).ended_batch_id
        return cls(state.run.adapter, batch_id, state) if batch_id else None

    def add(self, jobs: Iterable[Job]) -> None:
        """Add members. Call it from a member, so that the batch cannot end in the meantime."""
        if state := self._state:
            if state.payload.batch_id is None:
                raise JobKitError("A callback's batch has ended. Start another with kit.batch().")
            if not (state.job.transactional or state.job._is_workflow):  # Those add atomically.
                jobs = self._assign_repeatable_ids(state, list(jobs))
        self._store_jobs(jobs, None)

    def get_results(self) -> list[Any]:
        """The results of the finished members that have `keep_result`, oldest member first."""
        stored = self._adapter.read_batch_results(self.batch_id)
        return list(self._adapter.app_state.loader.load([*map(msgspec.json.decode, stored)]))

    def _assign_repeatable_ids(self, state: ExecutionState, jobs: list[Job]) -> list[Job]:
        """A rerun that adds equal jobs at the same point gives them the same ids."""
        for job in jobs:
            check_job_class(type(job))
        step = state.steps and state.steps.current
        position = (step.name, step.cursor) if step else ()
        calls = ((job._definition.name, job.args, job.kwargs) for job in jobs)
        fingerprint = build_fingerprint([("step", position, {}), *calls])
        self._add_counts[fingerprint] += 1
        seed = f"{state.job.job_id}{fingerprint}{self._add_counts[fingerprint]}"
        digest = hashlib.blake2b(seed.encode(), digest_size=9).hexdigest()
        prefix = f"{state.job.job_id[:15]}{digest[:3]}-8{digest[3:6]}-"  # The member's timestamp.
        for node, job in enumerate(jobs, int(digest[6:], 16) >> 1):
            job.job_id, job._payload = f"{prefix}{node:012x}", None
        return jobs

    def _prepare_callback(self, job: Job) -> pipeline.PreparedJobs:
        prepared = self._prepare_jobs([job])
        for payload in prepared.payloads:  # Empty if an enqueue callback aborted it.
            make_times_relative(job, payload)
        return prepared

    def _store_jobs(
        self, jobs: Iterable[Job], callbacks: dict[str, pipeline.PreparedJobs] | None
    ) -> None:
        adapter, members = self._adapter, self._prepare_jobs(jobs)
        for payload in members.payloads:
            payload.batch_id = self.batch_id
        by_event = {event: p for event, job in (callbacks or {}).items() for p in job.payloads}
        write = partial(
            adapter.enqueue_batch,
            self.batch_id,
            members.payloads,
            None if callbacks is None else by_event,
        )
        label = f"a batch of {len(members.payloads)} jobs"
        members.write = pipeline.run_send(
            members, send_jobs, adapter, members.payloads, write, label
        )
        for callback in (callbacks or {}).values():
            callback.payloads = []  # It is not in a queue yet, so no signal announces it.
            callback.write = members.write
            pipeline.complete_enqueue(callback)
        pipeline.complete_enqueue(members)

    def _prepare_jobs(self, jobs: Iterable[Job]) -> pipeline.PreparedJobs:
        """Builds all payloads first: the caller's code must not run while the store is locked."""
        app_state = self._adapter.app_state
        prepared = pipeline.PreparedJobs(self._adapter, app_state.now())
        for job in jobs:
            check_job_class(type(job))
            adapter = app_state.get_job_adapter(type(job))
            adapter.require("batches", "kit.batch()")
            if adapter is not self._adapter:
                raise UnsupportedFeature(
                    f"{job._definition.name} runs on {adapter.name}, so it cannot be part of a "
                    f"batch on {self._adapter.name}. Remove its queue_adapter."
                )
            pipeline.prepare_job(prepared, job)
        return prepared

    def __repr__(self) -> str:
        return f"<Batch {self.batch_id}>"
