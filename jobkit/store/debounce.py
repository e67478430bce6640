"""Merges each new debounced job with the scheduled job of its key. The newer job survives.

Only a scheduled job is superseded. Once it is due it keeps its position, so a steady stream of
enqueues cannot postpone it past `max_wait`.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, insert, select, update

from jobkit.payload import Debounce, Flow, to_json
from jobkit.store import archive
from jobkit.store.admission_rules import Candidate, Hold, read_flow
from jobkit.store.connections import Store
from jobkit.store.hold_counts import find_holders
from jobkit.store.schema import AnyRow, holds, jobs, skip_index
from jobkit.workflow_history import can_merge, is_child_batch

type Arrival = tuple[Candidate, Flow]
type _Job = Candidate | AnyRow

_UPDATE_JOB = update(jobs).where(jobs.c.id == bindparam("row"))


def merge_arrivals(store: Store, connection: Connection, arrivals: list[Arrival]) -> list[Arrival]:
    """Discard the jobs that `arrivals` supersede. Return the arrivals that remain."""
    remaining, by_key = [], defaultdict(list)
    for job, flow in arrivals:
        if flow.debounce and flow.debounce.deadline is None and job.is_new:
            by_key[flow.debounce.key, is_child_batch(job.batch_id)].append((job, flow))
        else:
            remaining.append((job, flow))
    if not by_key:
        return arrivals
    scheduled = _lock_scheduled_jobs(store, connection, list({key for key, _ in by_key}))
    now, survivors, superseded = store.now(), [], []
    for (key, _), same_key in by_key.items():
        *older, (job, flow) = sorted(same_key, key=lambda arrival: arrival[0].row)
        rule = flow.debounce
        assert rule
        due_at = job.scheduled_at or job.enqueued_at + rule.wait
        # A job that is overdue at its first admission can be older than a scheduled one. Both run.
        others = [
            other
            for other in scheduled[key]
            if (due_at > now or other.enqueued_at <= job.enqueued_at)
            and can_merge(other.batch_id, job.batch_id)
        ]
        scheduled[key] = [other for other in scheduled[key] if other not in others]
        merged: list[_Job] = [*(other for other, _ in older), *others]
        deadline = min(_get_deadline(other, rule) for other in [job, *merged])
        superseded += [(other, job.job_id) for other in merged]
        flow = replace(flow, debounce=replace(rule, deadline=deadline))
        # The survivor runs for all of them, so it expires only when the last one would have.
        expiries = [other.expires_at for other in [job, *merged]]
        expires_at = None if None in expiries else max(filter(None, expiries))
        due_at = min(due_at, deadline)
        job = job._replace(flow=to_json(flow), scheduled_at=due_at, expires_at=expires_at)
        survivors.append((key, job))
        remaining.append((job, flow))
    _write_survivors(connection, survivors)
    _discard_superseded(store, connection, superseded)
    return remaining


def _get_deadline(job: _Job, rule: Debounce) -> float:
    stored = read_flow(job.flow).debounce or rule
    # With `set(wait=)`, the wait counts from that later time.
    started_at = max(job.enqueued_at, (job.scheduled_at or 0) - stored.wait)
    return stored.deadline or started_at + stored.max_wait


def _lock_scheduled_jobs(
    store: Store, connection: Connection, keys: Sequence[str]
) -> dict[str, list[AnyRow]]:
    """A job that another transaction has locked is being released or cancelled."""
    dialect, job = store.dialect, jobs.c
    keys_by_row = find_holders(connection, dialect, keys)
    columns = job["flow", "batch_id", "enqueued_at", "scheduled_at", "expires_at"]
    query = select(job.id.label("row"), *columns).where(
        dialect.match_rows(list(keys_by_row)),
        skip_index(job.state) == "scheduled",
        job.started_at.is_(None),
    )
    scheduled = defaultdict(list)
    for row in connection.execute(dialect.lock_rows(query)) if keys_by_row else ():
        scheduled[keys_by_row[row.row]].append(row)
    return scheduled


def _write_survivors(connection: Connection, survivors: Sequence[tuple[str, Candidate]]) -> None:
    connection.execute(insert(holds), [Hold(job.row, key)._asdict() for key, job in survivors])
    changes = [
        {name: getattr(job, name) for name in ("row", "flow", "scheduled_at", "expires_at")}
        for _, job in survivors
    ]
    connection.execute(_UPDATE_JOB, changes)


def _discard_superseded(
    store: Store, connection: Connection, superseded: Sequence[tuple[_Job, str]]
) -> None:
    """`superseded` pairs each job with the id of its survivor."""
    if changes := [
        {"row": job.row, "state": "discarded", "duplicate_of": survivor_id}
        for job, survivor_id in superseded
    ]:
        connection.execute(_UPDATE_JOB, changes)
        ended = [archive.TerminalJob(j.row, "discarded", j.flow, j.batch_id) for j, _ in superseded]
        archive.archive_jobs(store, connection, ended)
