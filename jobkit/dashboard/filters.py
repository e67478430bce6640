"""Query parameters that filter jobs."""

import re

from flask import request

from jobkit.admin.formatting import parse_time
from jobkit.admin.queries import STATES, JobFilter, State
from jobkit.core.app_state import get_app_state
from jobkit.dashboard.rendering import DashboardError

_PARAMETER_NAMES = (
    *("queue", "class", "error", "batch", "since", "until"),
    *("exact", "fingerprint", "retrying", "share"),  # Only links set these.
)


def get_filter_parameters() -> dict[str, str]:
    """Return the non-empty filter parameters."""
    return {name: value for name in _PARAMETER_NAMES if (value := request.args.get(name))}


def get_state_parameter() -> State:
    for state in STATES:
        if state == request.args.get("state"):
            return state
    raise DashboardError(400, "No such state", f"The states are {', '.join(STATES)}.")


def build_job_filter(states: tuple[State, ...], filters: dict[str, str]) -> JobFilter:
    exact = "exact" in filters  # A failure group: a missing `error` matches jobs without one.
    return JobFilter(
        states=states,
        queue=filters.get("queue"),
        job_classes=(filters["class"].strip(),) if "class" in filters else (),
        error=filters["error"].strip() if "error" in filters else "" if exact else None,
        exact=exact,
        fingerprint=_parse_fingerprint(filters.get("fingerprint")),
        share_key=filters.get("share"),
        has_error="retrying" in filters,
        batch_id=filters.get("batch"),
        since=_parse_time_parameter(filters.get("since")),
        until=_parse_time_parameter(filters.get("until"), end_of_day=True),
    )


def _parse_fingerprint(text: str | None) -> int | None:
    if text is not None and not re.fullmatch("[0-9]{1,10}", text):
        raise DashboardError(400, "No such group", "Follow a link from the Failures page.")
    return None if text is None else int(text)


def _parse_time_parameter(text: str | None, end_of_day: bool = False) -> float | None:
    if text is None:
        return None
    app_state = get_app_state()
    try:
        return parse_time(text, app_state.now(), app_state.settings.timezone, end_of_day=end_of_day)
    except ValueError as error:
        raise DashboardError(400, "No such time", str(error)) from None
