"""The implementation of `jobkit check` and `jobkit health`."""

import socket
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from jobkit.adapters.solid import SolidAdapter
from jobkit.adapters.stored import get_store
from jobkit.config.work_options import WorkOptions
from jobkit.core.app_state import AppState
from jobkit.errors import JobKitError
from jobkit.runtime.schedule_templates import load_file_schedules, parse_stored_schedule
from jobkit.store import processes
from jobkit.store.dialects import get_dialect
from jobkit.utils.text import escape_control_characters


def describe_config(app_state: AppState, config_file: Path | None) -> Iterator[str]:
    config = WorkOptions(config_file=config_file).queue_config(app_state.settings)
    schedules = load_file_schedules(app_state)
    if isinstance(adapter := app_state.adapter, SolidAdapter):
        url = adapter.engine.url
        get_dialect(url.get_backend_name(), url.get_driver_name())  # Rejects unsupported drivers.
    yield f"Environment: {app_state.settings.env or 'default'}"
    yield f"Adapter: {app_state.adapter.name}"
    for worker in config.workers:
        queues = escape_control_characters(", ".join(worker.queues))
        yield f"Queues: {queues} (processes: {worker.processes}, threads: {worker.threads})"
    for stored in schedules:
        schedule, tick = parse_stored_schedule(stored.schedule, stored.zone), app_state.now()
        yield escape_control_characters(f"{stored.name}: {stored.schedule}")
        for _ in range(3):
            tick = schedule.get_next_tick(tick)
            yield f"  {datetime.fromtimestamp(tick, schedule.zone):%a %Y-%m-%d %H:%M:%S %Z}"
    yield "The configuration is valid."


def describe_health(app_state: AppState) -> str:
    store, hostname = get_store(app_state), socket.gethostname()
    local_processes = [p for p in processes.find_processes(store) if p.hostname == hostname]
    cutoff = time.time() - app_state.settings.alive_threshold
    supervisors = {
        p.id for p in local_processes if p.supervisor_id is None and p.heartbeat_at > cutoff
    }
    workers = [p for p in local_processes if p.supervisor_id in supervisors]
    if not workers:
        raise JobKitError("No worker is running on this host. Start one with `jobkit work`.")
    if stalled := [str(worker.pid) for worker in workers if worker.heartbeat_at <= cutoff]:
        raise JobKitError(f"These workers are making no progress: {', '.join(stalled)}.")
    if parts := [p for s in local_processes if s.id in supervisors for p in s.details.stalled]:
        raise JobKitError(f"No progress in {escape_control_characters(', '.join(parts))}.")
    return f"Healthy. Workers on this host: {len(workers)}."
