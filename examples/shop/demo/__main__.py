"""Runs the scenarios, or serves the shop until Ctrl-C."""

import signal
import sys

import click

from demo import scenarios
from demo.environment import DemoEnvironment, DemoError


@click.command()
@click.option("--serve", is_flag=True, help="Skip the scenarios and serve the shop for a browser.")
def main(serve: bool) -> None:
    """Run the example shop, a worker and a mail server, with data in a temporary directory."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # Clean up as for SIGINT.
        signal.signal(signal_number, signal.default_int_handler)
    try:
        with DemoEnvironment() as environment:
            click.echo("Starting the shop, `jobkit work` and a mail server, on SQLite ...")
            environment.start()
            if serve:
                click.secho(f"\nThe shop is at {environment.url}", bold=True)
                click.echo(f"Its admin password is {environment.password}. Ctrl-C stops it.\n")
                environment.wait_until("Ctrl-C", lambda: False, timeout=float("inf"))
            else:
                scenarios.run_scenarios(environment)
    except DemoError as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        sys.exit(0 if serve else 130)
    click.secho("\nThat is all. `bin/demo --serve` runs the shop for your browser.", bold=True)


main(prog_name="bin/demo")
