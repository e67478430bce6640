"""`jobkit enqueue`."""

import json
from collections.abc import Sequence
from typing import Any

import click

from jobkit.commands.app import IN_MEMORY_ADAPTERS, enter_app_context
from jobkit.commands.options import json_option


# Unknown options pass as arguments, so that negative numbers are accepted.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("name", metavar="CLASS")
@click.argument("arguments", metavar="[JSON | NAME=JSON]...", nargs=-1)
@click.option("-q", "--queue", metavar="NAME", help="Overrides the class's queue.")
@click.option("--priority", type=int, help="Lower runs first.")
@click.option("--wait", metavar="DURATION", help="Such as 90s or 2h.")
@json_option
def enqueue(
    name: str,
    arguments: Sequence[str],
    queue: str | None,
    priority: int | None,
    wait: str | None,
    as_json: bool,
) -> None:
    """Enqueue a job, as in: jobkit enqueue ChargeJob 42 '"EUR"' notify=false"""
    from jobkit.commands.terminal import echo, echo_json
    from jobkit.config.durations import parse_duration
    from jobkit.utils.text import escape_control_characters

    args, kwargs = _parse_arguments(arguments)
    app_state = enter_app_context()
    job_class = app_state.registry.find_job_by_short_name(name)
    if app_state.get_job_adapter(job_class).name in IN_MEMORY_ADAPTERS:
        raise click.ClickException(
            "This job's adapter keeps jobs in memory, so it would be lost as the command ends."
        )
    try:
        delay = None if wait is None else parse_duration(wait)
        configured = job_class.set(queue=queue, priority=priority, wait=delay)
        job = configured.perform_later(*args, **kwargs)
    except (TypeError, ValueError) as error:
        raise click.ClickException(escape_control_characters(str(error))) from None
    if not job.successfully_enqueued:
        raise click.ClickException(f"A callback of {job_class.__name__} aborted the enqueue.")
    if as_json:
        echo_json({"job_id": job.job_id, "queue_name": job.queue_name})
    else:
        echo(f"Enqueued {job_class.__name__} to {job.queue_name}: {job.job_id}")


def _parse_arguments(arguments: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = [], {}
    for position, argument in enumerate(arguments, 1):
        name, equals, value = argument.partition("=")
        try:
            if equals and name.isidentifier():
                kwargs[name] = json.loads(value)
            else:
                args.append(json.loads(argument))
        except ValueError, RecursionError:
            # Report the position only: the value may be a secret.
            raise click.UsageError(
                f"Argument {position} is neither JSON nor an option. "
                """Text needs its own quotes, as in '"hello"'."""
            ) from None
    return args, kwargs
