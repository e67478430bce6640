"""`jobkit status`, `stats`, `list` and `show`."""

from dataclasses import replace
from typing import Any

import click

from jobkit.commands.app import enter_store_context
from jobkit.commands.filters import (
    ENDED,
    WAITING,
    build_job_filter,
    filter_options,
    parse_time_option,
)
from jobkit.commands.options import adapter_option, json_option


@click.command()
@click.option("--exact", is_flag=True, help="Count ended jobs past 100,000 too.")
@json_option
def status(exact: bool, as_json: bool) -> None:
    """Show counts, queues and workers, and warnings."""
    from jobkit.admin.brokers import find_job_sources
    from jobkit.admin.fair_share import list_largest_keys
    from jobkit.admin.queries import count_jobs_by_state
    from jobkit.admin.status import build_outbox_warnings, read_outbox, read_status
    from jobkit.commands import output, terminal

    app_state = enter_store_context()
    if not find_job_sources(app_state, None).has_store:
        outbox = read_outbox(app_state)
        warnings = list(build_outbox_warnings(outbox))
        if as_json:
            terminal.echo_json({"outbox": outbox, "warnings": warnings})
        else:
            output.echo_broker_status(app_state.adapter.title, outbox, warnings)
        return
    current_status, keys = read_status(app_state), list_largest_keys(app_state)
    if exact:
        current_status = replace(current_status, counts=count_jobs_by_state(app_state), capped=[])
    if as_json:
        terminal.echo_json(vars(current_status) | {"fair_share_keys": keys})
    else:
        output.echo_status(current_status, keys)


@click.command("stats")
@click.option("--since", metavar="TIME", default="1h", show_default=True, help="As for `list`.")
@json_option
def show_statistics(since: str, as_json: bool) -> None:
    """Show each class's outcomes, and its wait and run times."""
    from jobkit.admin.statistics import read_classes
    from jobkit.commands import output, terminal

    app_state = enter_store_context()
    start = parse_time_option(app_state, "--since", since)
    classes = [summary for summary, _ in read_classes(app_state, start)]
    (terminal.echo_json if as_json else output.echo_statistics)(classes)


@click.command("list")
@filter_options(*WAITING, "running", "suspended", *ENDED)
@click.option("-n", "--limit", type=click.IntRange(1, 100_000), default=50, show_default=True)
@adapter_option
@json_option
def list_jobs(limit: int, adapter: str | None, as_json: bool, **filters: Any) -> None:
    """List jobs, newest first. Of Celery's and RQ's, it lists the failed ones."""
    from jobkit.admin import queries
    from jobkit.admin.brokers import find_job_sources
    from jobkit.admin.job_view import JobView
    from jobkit.commands import output, terminal

    app_state = enter_store_context()
    sources, now = find_job_sources(app_state, adapter), app_state.now()
    job_filter = build_job_filter(app_state, filters, queries.STATES)
    records = []
    if sources.has_store or "failed" not in job_filter.states:  # Without a store, this raises.
        records = queries.list_jobs(app_state, job_filter).read_newest(limit + 1)
    jobs = [JobView(record, app_state.masker) for record in records[:limit]]
    failures = sources.list_broker_failures(job_filter)
    is_truncated, failures = len(records) + len(failures) > limit, failures[: limit - len(jobs)]
    if as_json:
        terminal.echo_json([job.to_json(now) for job in jobs] + [f.to_json() for f in failures])
        return
    output.echo_jobs(jobs, failures, now)
    if is_truncated:
        terminal.echo(f"These are the newest {limit:,}. For more, raise --limit.", err=True)


@click.command()
@click.argument("job_id", metavar="ID")
@adapter_option
@json_option
def show(job_id: str, adapter: str | None, as_json: bool) -> None:
    """Show a job: its arguments, each attempt's error, and a workflow's history."""
    from jobkit.admin.brokers import find_job_sources
    from jobkit.admin.diagnosis import list_job_warnings
    from jobkit.admin.job_view import JobView
    from jobkit.admin.queries import JobFilter, find_job
    from jobkit.admin.timeline import read_timeline
    from jobkit.admin.workflows import find_parent_id
    from jobkit.commands import output, terminal
    from jobkit.core.workflows.replay import MAX_ENTRIES

    app_state = enter_store_context()
    sources, now = find_job_sources(app_state, adapter), app_state.now()
    if sources.has_store and (record := find_job(app_state, job_id)):
        job, warnings = JobView(record, app_state.masker), list_job_warnings(app_state, record)
        timeline = read_timeline(app_state, job, MAX_ENTRIES)
        parent_id = find_parent_id(app_state, record.batch_id)
        if as_json:
            extras = {"warnings": warnings, "parent_id": parent_id, "workflow": timeline}
            terminal.echo_json(job.to_json(now) | extras)
        else:
            output.echo_job(job, warnings, parent_id, timeline, now, app_state.settings.timezone)
        return
    for failure in sources.list_broker_failures(JobFilter()):
        if failure.job_id == job_id:
            if as_json:
                terminal.echo_json(failure.to_json())
            else:
                terminal.echo_block(failure.report)
            return
    raise click.ClickException(
        f"There is no job {job_id!r}. If that is its whole id, it may have been pruned."
        + (f" {sources.broker.title} keeps only failed jobs." if sources.broker else "")
    )
