"""Options that filter jobs."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from jobkit.commands.options import combine_options

if TYPE_CHECKING:
    from jobkit.admin.queries import JobFilter, State
    from jobkit.core.app_state import AppState

# Copies of the store's state names: importing them would slow `--help`.
WAITING = ("scheduled", "blocked", "ready")
ENDED = ("finished", "failed", "discarded", "cancelled")


def filter_options[F: Callable[..., None]](*states: str) -> Callable[[F], F]:
    return combine_options(
        click.option("-s", "--state", type=click.Choice(states), multiple=True, help="Repeatable."),
        click.option("-q", "--queue", metavar="NAME", help="The queue, with any prefix."),
        click.option("-c", "--class", "job_class", metavar="NAME", help="Dotted or bare."),
        click.option("--error", metavar="NAME", help="The latest error's class, dotted or bare."),
        click.option("--message", metavar="TEXT", help="Part of an error's message."),
        click.option("--argument", metavar="TEXT", help="A record, as in Order:7, or a scalar."),
        click.option("--retrying", is_flag=True, help="Waiting jobs that have had an error."),
        click.option("--batch", metavar="ID", help="Members of this batch."),
        click.option("--since", metavar="TIME", help="Such as 90m (ago) or 2027-01-31T14:30."),
        click.option("--until", metavar="TIME", help="As --since."),
    )


def has_filters(filters: dict[str, Any]) -> bool:
    return any(value not in (None, (), False) for value in filters.values())


def parse_time_option(app_state: AppState, option: str, text: str) -> float:
    from jobkit.admin.formatting import parse_time

    zone = app_state.settings.timezone
    try:
        return parse_time(text, app_state.now(), zone, end_of_day=option == "--until")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=option) from None


def build_job_filter(
    app_state: AppState, filters: dict[str, Any], default_states: Sequence[State]
) -> JobFilter:
    from jobkit.admin.queries import JobFilter
    from jobkit.admin.search import build_argument_search, build_message_search

    builders = {"argument": build_argument_search, "message": build_message_search}
    since, until = (
        None if filters[name] is None else parse_time_option(app_state, f"--{name}", filters[name])
        for name in ("since", "until")
    )
    states = tuple(dict.fromkeys(filters["state"] or default_states))
    if filters["retrying"] and not (states := tuple(s for s in states if s in WAITING)):
        raise click.UsageError(f"--retrying needs a waiting --state: {', '.join(WAITING)}.")
    return JobFilter(
        states=states,
        queue=filters["queue"],
        job_classes=() if filters["job_class"] is None else (filters["job_class"],),
        error=filters["error"],
        has_error=filters["retrying"],
        batch_id=filters["batch"],
        since=since,
        until=until,
        searches=tuple(
            build(app_state, filters[name])
            for name, build in builders.items()
            if filters[name] is not None
        ),
    )
