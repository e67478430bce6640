"""`jobkit dashboard`."""

import logging
import secrets

import click

from jobkit.commands.app import load_app_state


@click.command()
@click.option("-p", "--port", type=click.IntRange(0, 65535), default=5050, show_default=True)
def dashboard(port: int) -> None:
    """Serve the dashboard to this machine only, at a URL with a random token."""
    from werkzeug.serving import make_server

    from jobkit.dashboard.standalone import ADDRESS, create_standalone_app

    token = secrets.token_urlsafe(32)
    app = create_standalone_app(load_app_state(), token)
    server = make_server(ADDRESS, port, app, threaded=True)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # Pages refresh every few seconds.
    click.echo(f"The dashboard is at http://{ADDRESS}:{server.port}/?token={token}")
    click.echo("Press Ctrl-C to stop.")
    server.serve_forever()
