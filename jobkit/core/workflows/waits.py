"""A workflow's sleeps and event waits. Each due time is fixed by the first run."""

from collections.abc import Sequence
from typing import Any

from jobkit.core.options import Options
from jobkit.core.workflows.events import Event
from jobkit.core.workflows.replay import Replay
from jobkit.utils.logging import logger
from jobkit.workflow_history import Entry, HistoryChange


def sleep(replay: Replay, delay: Options) -> None:
    replay.begin_call("sleep_until" if delay.wait_until else "sleep_for")
    entry = replay.find_entry("sleep", "sleep")
    if entry.state == "new":
        entry.due_at = delay.get_due_time(entry.started_at)
    if entry.state != "finished":
        _suspend_until_due(replay, entry, ())
        entry.state, entry.ended_at = "finished", replay.app_state.now()
        replay.save(HistoryChange(entry))


def wait_for_event(replay: Replay, events: Sequence[Event[Any]], timeout: Options) -> Any:
    replay.begin_call("wait_for_event")
    if not events or not all(isinstance(event, Event) for event in events):
        raise TypeError('wait_for_event() takes one or more events, such as Event("shipped", str).')
    events_by_name = {event.name: event for event in events}
    names = tuple(sorted(events_by_name))
    entry = replay.find_entry("event", ", ".join(names))
    if entry.state == "new":
        entry.due_at = timeout.get_due_time(entry.started_at)
    while entry.state in ("new", "waiting"):
        _receive_event(replay, entry, events_by_name)
    if entry.state == "timed_out":
        return None
    return events_by_name[str(entry.origin)].convert_payload(replay.load(entry.data))


def _receive_event(replay: Replay, entry: Entry, events_by_name: dict[str, Event[Any]]) -> None:
    names = tuple(events_by_name)
    if (buffered := replay.read(replay.journal.find_event, names)) is None:
        _suspend_until_due(replay, entry, names)
        entry.state, entry.ended_at = "timed_out", replay.app_state.now()
        replay.save(HistoryChange(entry))
        return
    try:
        events_by_name[buffered.name].convert_payload(replay.load(buffered.payload))
    except ValueError as error:  # A typo on the command line must not fail the workflow.
        job_id = replay.state.job.job_id
        logger.error("Workflow %s ignores an invalid %r event: %r", job_id, buffered.name, error)
        entry.state = "waiting"
    else:
        entry.state, entry.ended_at = "finished", replay.app_state.now()
        entry.origin, entry.data = buffered.name, buffered.payload
    replay.save(HistoryChange(entry, consumed_event_id=buffered.id))


def _suspend_until_due(replay: Replay, entry: Entry, event_names: tuple[str, ...]) -> None:
    if entry.due_at is not None and entry.due_at <= replay.app_state.now():
        return
    if entry.state == "new":
        entry.state = "waiting"
        replay.save(HistoryChange(entry))
    replay.suspend(entry, event_names)
