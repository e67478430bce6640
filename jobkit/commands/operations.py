"""`jobkit retry`, `discard`, `cancel`, `reschedule`, `clear`, `pause` and `resume`."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from jobkit.commands.app import enter_store_context, load_app_state
from jobkit.commands.filters import (
    ENDED,
    WAITING,
    build_job_filter,
    filter_options,
    has_filters,
    parse_time_option,
)
from jobkit.commands.options import adapter_option, json_option, yes_option

if TYPE_CHECKING:
    from jobkit.admin.brokers import JobSources
    from jobkit.admin.operations import OperationResult
    from jobkit.core.app_state import AppState

_ids_argument = click.argument("job_ids", metavar="[ID]...", nargs=-1)
_all_option = click.option("--all", "select_all", is_flag=True, help="Use no filter.")


@click.command()
@_ids_argument
@filter_options("failed")
@adapter_option
@_all_option
@yes_option
@json_option
def retry(**options: Any) -> None:
    """Requeue failed jobs, and reset their attempts."""
    _run_operation("retry", **options)


@click.command()
@_ids_argument
@filter_options(*WAITING, "suspended", "failed")
@_all_option
@yes_option
@json_option
def discard(**options: Any) -> None:
    """Discard failed jobs. Select waiting ones by id or with --state."""
    _run_operation("discard", **options)


@click.command()
@_ids_argument
@filter_options(*WAITING, "running", "suspended")
@_all_option
@yes_option
@json_option
def cancel(**options: Any) -> None:
    """Keep waiting jobs from running, and stop running ones."""
    _run_operation("cancel", **options)


@click.command()
@_ids_argument
@filter_options("scheduled")
@click.option("--wait", metavar="DURATION", help="From now, such as 90s or 2h.")
@click.option("--wait-until", metavar="TIME", help="Such as 14:30 or 2027-01-31T14:30.")
@_all_option
@yes_option
@json_option
def reschedule(wait: str | None, wait_until: str | None, **options: Any) -> None:
    """Run scheduled jobs and waiting retries now, or at another time."""
    _run_operation("reschedule", due_at=_parse_due_time(wait, wait_until), **options)


@click.command()
@filter_options(*ENDED)
@yes_option
@json_option
def clear(**options: Any) -> None:
    """Delete the records of ended jobs. Failed ones go only with --state failed."""
    _run_operation("clear", job_ids=(), select_all=False, **options)


@click.command()
@click.argument("queue")
def pause(queue: str) -> None:
    """Stop workers from claiming jobs from QUEUE. It still accepts jobs."""
    _set_paused(queue, True)


@click.command()
@click.argument("queue")
def resume(queue: str) -> None:
    """Let workers claim jobs from QUEUE again."""
    _set_paused(queue, False)


def _set_paused(queue: str, is_paused: bool) -> None:
    from jobkit.admin.operations import pause_queue, resume_queue
    from jobkit.commands.terminal import echo

    try:
        (pause_queue if is_paused else resume_queue)(enter_store_context(), queue)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="QUEUE") from None
    echo(f"{'Paused' if is_paused else 'Resumed'} the queue {queue}.")


def _parse_due_time(wait: str | None, wait_until: str | None) -> float | None:
    from jobkit.config.durations import parse_duration
    from jobkit.core.options import Options

    if wait is not None and wait_until is not None:
        raise click.UsageError("Give --wait or --wait-until, not both.")
    app_state = load_app_state()
    now, option = app_state.now(), "--wait" if wait_until is None else "--wait-until"
    try:
        if wait_until is None:
            return Options(wait=parse_duration(wait or "0")).get_due_time(now)
        if (due_at := parse_time_option(app_state, option, wait_until)) < now:
            raise ValueError(f"{wait_until!r} is in the past. To run jobs now, omit this option.")
        return Options(wait_until=datetime.fromtimestamp(due_at, UTC)).get_due_time(now)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=option) from None


def _run_operation(
    verb: str,
    job_ids: Sequence[str],
    select_all: bool,
    yes: bool,
    as_json: bool,
    adapter: str | None = None,
    due_at: float | None = None,
    **filters: Any,
) -> None:
    from jobkit.admin.brokers import JobSources, find_job_sources

    if verb != "clear" and sum(map(bool, [job_ids, select_all, has_filters(filters)])) != 1:
        raise click.UsageError("Give one of these: job ids, filters such as --queue, or --all.")
    app_state = enter_store_context()
    # A broker's jobs can only be retried.
    sources = find_job_sources(app_state, adapter) if verb == "retry" else JobSources(True, None)
    command = _Command(app_state, sources, verb, due_at, as_json)
    if job_ids:
        command.apply_to_ids(job_ids)
    else:
        command.apply_to_matches(filters, yes)


@dataclass(frozen=True)
class _Command:
    app_state: AppState
    sources: JobSources
    verb: str
    due_at: float | None
    as_json: bool

    def apply_to_ids(self, job_ids: Sequence[str]) -> None:
        from jobkit.admin.operations import OPERATIONS
        from jobkit.commands.terminal import echo, echo_json

        results = [self._apply_to_id(job_id) for job_id in dict.fromkeys(job_ids)]
        if self.as_json:
            changed_count = sum(result.done for result in results)
            echo_json({OPERATIONS[self.verb].past_participle: changed_count, "jobs": results})
        else:
            for result in results:
                echo(f"{result.job_id}: {result.message}", err=not result.done)
        if not all(result.done for result in results):
            raise click.exceptions.Exit(1)

    def apply_to_matches(self, filters: dict[str, Any], is_confirmed: bool) -> None:
        from jobkit.admin.formatting import format_count
        from jobkit.admin.operations import OPERATIONS, apply_bulk_operation, take_snapshot
        from jobkit.commands.terminal import echo, echo_json

        app_state, operation, broker = self.app_state, OPERATIONS[self.verb], self.sources.broker
        job_filter = build_job_filter(app_state, filters, operation.default_states)
        failures = self.sources.list_broker_failures(job_filter)
        total, changed_count = len(failures), 0
        chunk_counts: Iterable[int] = (broker.retry(f.job_id) for f in failures) if broker else ()
        if self.sources.has_store:
            snapshot = take_snapshot(app_state, job_filter)
            total += snapshot.job_count
            stored = apply_bulk_operation(app_state, self.verb, job_filter, snapshot, self.due_at)
            chunk_counts = chain(chunk_counts, stored)
        if total and not is_confirmed:
            jobs = f"{format_count(total, 'job')} ({', '.join(job_filter.states)})"
            click.confirm(f"{self.verb.title()} {jobs}?", abort=True, err=True)
        if total:
            hidden = not sys.stderr.isatty()
            with click.progressbar(
                length=total, show_pos=True, file=sys.stderr, hidden=hidden
            ) as bar:
                for chunk_count in chunk_counts:
                    changed_count += chunk_count
                    bar.update(chunk_count)
        if self.as_json:
            echo_json({operation.past_participle: changed_count})
        else:
            echo(f"{operation.past_participle.title()} {format_count(changed_count, 'job')}.")

    def _apply_to_id(self, job_id: str) -> OperationResult:
        from jobkit.admin.operations import OperationResult, apply_job_operation

        if (broker := self.sources.broker) and broker.retry(job_id):
            return OperationResult(job_id, True, "Retried.")
        if not self.sources.has_store:
            return OperationResult(job_id, False, "There is no failed job with this id.")
        return apply_job_operation(self.app_state, self.verb, job_id, self.due_at)
