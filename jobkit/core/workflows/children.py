"""A workflow's child jobs and compensations. The children of one call are a batch."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jobkit.arguments.canonical import build_fingerprint
from jobkit.core.definition import check_job_class
from jobkit.core.enqueue import pipeline
from jobkit.core.enqueue.payloads import make_times_relative
from jobkit.core.workflows.replay import Replay
from jobkit.errors import JobFailed, UnsupportedFeature
from jobkit.payload import to_json
from jobkit.workflow_history import (
    ChildResult,
    Entry,
    EntryKind,
    HistoryChange,
    generate_child_batch_id,
    get_child_id,
)

if TYPE_CHECKING:
    from jobkit.core.job import Job


class Children:
    """The `run_jobs` and `add_compensation` calls of one run."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._recorded_results: dict[str, list[ChildResult]] | None = None

    def run(self, jobs: Iterable[Job], *, return_exceptions: bool) -> list[Any]:
        replay, jobs = self._replay, list(jobs)
        replay.begin_call("run_jobs")
        if not jobs:
            return []
        entry = self._find_entry("children", jobs)
        if entry.state == "new":
            self._start(entry, jobs)
        assert entry.batch_id
        is_pending = entry.state in ("waiting", "failed")
        if is_pending:
            results = self._await_results(entry, entry.batch_id)
        else:
            results = self._get_recorded_results(entry, entry.batch_id)
        by_id = {result.job_id: result for result in results}  # The latest of each child.
        child_ids = (get_child_id(entry.batch_id, index) for index in range(len(jobs)))
        values = [self._load_result(job_id, by_id.get(job_id)) for job_id in child_ids]
        failure = next((value for value in values if isinstance(value, JobFailed)), None)
        if failure and not return_exceptions:
            replay.failed_entry = entry if is_pending else None
            replay.raise_call_error(entry, failure, failure)
        if is_pending:
            entry.state = "finished"
            replay.save(HistoryChange(entry))
        return values

    def add_compensation(self, job: Job) -> None:
        self._replay.begin_call("add_compensation")
        entry = self._find_entry("compensation", [job])
        if entry.state == "new":
            prepared = self._prepare(entry, [job])
            entry.state = "finished"
            for payload in prepared.payloads:  # Empty if an enqueue callback aborted it.
                make_times_relative(job, payload)
                entry.state, entry.data = "added", to_json(payload)
            prepared.payloads = []  # It is not in a queue, so no signal announces it.
            self._save(HistoryChange(entry), prepared)

    def _find_entry(self, kind: EntryKind, jobs: Sequence[Job]) -> Entry:
        names = {cls: _get_stable_name(cls) for cls in dict.fromkeys(map(type, jobs))}
        fingerprint = build_fingerprint((names[type(job)], job.args, job.kwargs) for job in jobs)
        return self._replay.find_entry(kind, names[type(jobs[0])], fingerprint)

    def _start(self, entry: Entry, jobs: Sequence[Job]) -> None:
        entry.batch_id, entry.child_count = generate_child_batch_id(), len(jobs)
        entry.state = "waiting"
        prepared = self._prepare(entry, jobs)
        self._save(HistoryChange(entry, children=prepared.payloads), prepared)
        self._replay.suspend(entry)

    def _prepare(self, entry: Entry, jobs: Sequence[Job]) -> pipeline.PreparedJobs:
        replay, adapter = self._replay, self._replay.run.adapter
        for cls in dict.fromkeys(map(type, jobs)):
            if (child_adapter := replay.app_state.get_job_adapter(cls)) is not adapter:
                raise UnsupportedFeature(
                    f"{cls.__name__} runs on {child_adapter.name}, so it cannot be part of a "
                    f"workflow on {adapter.name}. Give both the same queue_adapter."
                )
        prepared = pipeline.PreparedJobs(adapter, replay.app_state.now())
        replay.active_entry = entry  # The writes of enqueue callbacks commit with the entry.
        try:
            for index, job in enumerate(jobs):
                if entry.batch_id:
                    job.job_id, job._payload = get_child_id(entry.batch_id, index), None
                pipeline.prepare_job(prepared, job)
        except Exception:
            replay.roll_back()
            raise
        finally:
            replay.active_entry = None
        for payload in prepared.payloads:
            payload.batch_id = entry.batch_id
        return prepared

    def _save(self, change: HistoryChange, prepared: pipeline.PreparedJobs) -> None:
        replay, has_callbacks = self._replay, bool(prepared.after_callbacks)
        replay.save(change)
        replay.active_entry = change.entry
        try:
            pipeline.complete_enqueue(prepared)
        finally:
            replay.active_entry = None
        if has_callbacks and replay.flush_session():
            replay.save(HistoryChange(change.entry))  # Commits what the after callbacks wrote.

    def _await_results(self, entry: Entry, batch_id: str) -> list[ChildResult]:
        replay, journal = self._replay, self._replay.journal
        if entry.state == "failed":
            entry.state, entry.ended_at = "waiting", None
            replay.save(HistoryChange(entry, retries_children=True))
        if replay.read(journal.has_open_children, batch_id):
            replay.suspend(entry)
        results = replay.read(journal.read_results, [batch_id])[batch_id]
        if any(result.state is None for result in results):
            replay.suspend(entry)
        entry.ended_at = replay.app_state.now()
        entry.last_result_id = results[-1].id if results else 0
        return results

    def _get_recorded_results(self, entry: Entry, batch_id: str) -> list[ChildResult]:
        if self._recorded_results is None:  # One query for the whole replay.
            entries = self._replay.entries.values()
            batch_ids = [e.batch_id for e in entries if e.batch_id and e.last_result_id is not None]
            self._recorded_results = self._replay.read(self._replay.journal.read_results, batch_ids)
        last_id = entry.last_result_id or 0
        return [result for result in self._recorded_results[batch_id] if result.id <= last_id]

    def _load_result(self, job_id: str, result: ChildResult | None) -> Any:
        if result is None:  # An enqueue callback aborted it.
            return JobFailed(job_id, "discarded", None)
        if result.state != "finished":
            return JobFailed(job_id, str(result.state), result.error_class)
        return self._replay.load(result.result)


def _get_stable_name(cls: type[Job]) -> str:
    """The class's oldest name, so that a rename with `aliases` keeps the call's identity."""
    check_job_class(cls)
    return str(next(iter(vars(cls).get("aliases", ())), cls.__name__)).rpartition(".")[2]
