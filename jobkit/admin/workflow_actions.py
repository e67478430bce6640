"""What an operator does to a suspended workflow, from the CLI or the dashboard."""

import json

from jobkit.adapters.stored import get_store
from jobkit.admin.job_view import JobView
from jobkit.admin.workflows import skip_sleep
from jobkit.core.app_state import AppState
from jobkit.core.workflows.events import Event
from jobkit.store.workflows.operator_actions import insert_event_once


def parse_event_payload(text: str) -> object:
    """Parse the JSON that an operator typed. No text means True."""
    try:
        payload = json.loads(text or "true")
    except ValueError, RecursionError:
        raise ValueError(
            """The payload is not JSON. Text needs its own quotes, as in "1Z999"."""
        ) from None
    if payload is None:
        raise ValueError("The payload must not be null, which means a timeout.")
    return payload


def send_awaited_event(app_state: AppState, job: JobView, name: str, payload: str) -> bool:
    """Send the event only if the workflow still waits for it, as it did when `job` was read."""
    data = Event(name, object).dump_payload(parse_event_payload(payload))
    if job.workflow_state is None or name not in job.workflow_state.event_names:
        return False
    steps = job.record.stored_steps or ""
    return insert_event_once(get_store(app_state), job.record.job_id, steps, name, data)


def skip_current_sleep(app_state: AppState, job: JobView) -> bool:
    """End the workflow's sleep only if it is still the one that it was in when `job` was read."""
    position = job.workflow_state.position if job.workflow_state else None
    return position is not None and skip_sleep(app_state, job.record.job_id, position)
