"""Finds the stored jobs that this version of the app could not run."""

from collections import Counter

from jobkit.admin.queries import JobFilter, list_jobs
from jobkit.arguments.loading import read_call
from jobkit.core.app_state import AppState
from jobkit.core.execution.binding import find_call_mismatch
from jobkit.errors import DeserializationError

_RUNNABLE = JobFilter(states=("scheduled", "blocked", "ready", "running", "suspended", "failed"))


def count_mismatches(app_state: AppState) -> Counter[str]:
    """Count, by reason, the jobs whose class is unknown or whose arguments no longer fit it."""
    reasons: dict[object, str | None] = {}
    counts = Counter[str]()
    for record in list_jobs(app_state, _RUNNABLE):
        try:
            call = read_call(record.arguments)
        except DeserializationError:
            counts[f"{record.job_class} has damaged arguments."] += 1
            continue
        shape = (record.job_class, len(call.args), *call.names, None, *call.kwargs)
        if shape not in reasons:
            reasons[shape] = find_call_mismatch(app_state, record.job_class, record.arguments)
        if reason := reasons[shape]:
            counts[reason] += 1
    return counts
