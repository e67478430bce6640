"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path

import click

adapter_option = click.option(
    "--adapter", metavar="NAME", help="celery or rq, if it is not the default adapter."
)
config_option = click.option(
    "-c",
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    help="A file to use instead of queue.yml.",
)
env_option = click.option("--env", metavar="NAME", help="The section of the YAML files to use.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def combine_options[F: Callable[..., None]](*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
