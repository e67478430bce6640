"""Starts the delay and the expiry of a job that was stored before its enqueue."""

from jobkit.arguments import read_call
from jobkit.payload import Payload, to_json


def resolve_relative_times(payload: Payload, now: float) -> None:
    """Set `enqueued_at` to `now`, and apply the stored call's `wait` and `expires_in` from it."""
    call = read_call(payload.arguments)
    if call.wait is not None:
        payload.scheduled_at = now + call.wait
    if call.expires_in is not None:
        payload.expires_at = now + call.expires_in
    call.wait = call.expires_in = None
    payload.arguments, payload.enqueued_at = to_json(call), now
