"""`jobkit send-event` and `skip-sleep`."""

import click

from jobkit.commands.app import enter_store_context


# Unknown options pass as arguments, so that negative numbers are accepted.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("job_id", metavar="ID")
@click.argument("name")
@click.argument("payload", metavar="[JSON]", default="")
def send_event(job_id: str, name: str, payload: str) -> None:
    """Send an event to a workflow. The payload defaults to true."""
    from jobkit.admin import workflows
    from jobkit.admin.workflow_actions import parse_event_payload
    from jobkit.commands.terminal import echo

    try:
        event, value = workflows.Event(name, object), parse_event_payload(payload)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if not workflows.send_event(enter_store_context(), job_id, event, value):
        raise click.ClickException(f"Not sent: no open workflow has the id {job_id!r}.")
    echo(f"Sent the event {name}.")


@click.command()
@click.argument("job_id", metavar="ID")
def skip_sleep(job_id: str) -> None:
    """End a workflow's current sleep now."""
    from jobkit.admin.job_view import JobView
    from jobkit.admin.queries import find_job
    from jobkit.admin.workflow_actions import skip_current_sleep

    app_state = enter_store_context()
    record = find_job(app_state, job_id)
    if not (record and skip_current_sleep(app_state, JobView(record, app_state.masker))):
        raise click.ClickException(f"No sleeping workflow has the id {job_id!r}.")
    click.echo("Skipped the sleep.")
