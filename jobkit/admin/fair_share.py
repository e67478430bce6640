"""The fair-share keys with the largest backlogs."""

from dataclasses import dataclass

from jobkit.adapters.stored import get_store
from jobkit.admin.job_view import JobView
from jobkit.admin.queries import find_jobs
from jobkit.core.app_state import AppState
from jobkit.store.queries.fair_share_keys import find_largest_keys

_KEY_COUNT = 10


@dataclass(frozen=True)
class FairShareKey:
    queue: str
    #: A hash.
    key: str
    ready: int
    #: The call of the key's oldest job, masked.
    oldest_job: str


def list_largest_keys(app_state: AppState) -> list[FairShareKey]:
    keys = find_largest_keys(get_store(app_state), _KEY_COUNT)
    calls = {
        record.job_id: JobView(record, app_state.masker).format_call(80)
        for record in find_jobs(app_state, [key.job_id for key in keys])
    }
    return [FairShareKey(k.queue, k.share_key, k.ready, calls.get(k.job_id, "")) for k in keys]
