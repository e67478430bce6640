"""Load the user's app, and report a `JobKitError` on one line."""

import os
from typing import TYPE_CHECKING, Any

import click

from jobkit.errors import JobKitError

if TYPE_CHECKING:
    from flask.cli import ScriptInfo

    from jobkit.core.app_state import AppState

IN_MEMORY_ADAPTERS = ("async", "test")


class CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except JobKitError as error:
            from jobkit.utils.text import escape_control_characters

            raise click.ClickException(escape_control_characters(str(error))) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def configure_app_loading(app: str | None, env_file: str | None, debug: bool | None) -> None:
    from flask.cli import ScriptInfo, load_dotenv
    from flask.helpers import get_load_dotenv

    os.environ["FLASK_RUN_FROM_CLI"] = "true"  # Makes a stray `app.run()` do nothing.
    if debug is not None:
        os.environ["FLASK_DEBUG"] = str(int(debug))
    load_dotenv(env_file, load_defaults=get_load_dotenv())
    context = click.get_current_context()
    if context.obj is None:
        context.obj = ScriptInfo(app or os.environ.get("FLASK_APP"))


def get_script_info() -> ScriptInfo:
    from flask.cli import ScriptInfo

    return click.get_current_context().ensure_object(ScriptInfo)


def enter_app_context() -> AppState:
    """Load the app and push an app context until the command ends."""
    app_state = load_app_state()
    click.get_current_context().with_resource(app_state.app.app_context())
    return app_state


def enter_store_context() -> AppState:
    """Like `enter_app_context`, but warn if the adapter's jobs are in another process's memory."""
    app_state = enter_app_context()
    if (name := app_state.adapter.name) in IN_MEMORY_ADAPTERS:
        click.echo(
            f"The {name} adapter keeps jobs in each process's memory, so this command sees none "
            "of your running app's. Mount the dashboard in the app, or use solid.",
            err=True,
        )
    return app_state


def load_app_state(env: str | None = None) -> AppState:
    from flask.cli import NoAppException

    try:
        app = get_script_info().load_app()
    except NoAppException as error:
        message = error.message.replace("'flask --app'", "'jobkit --app'")
        raise click.ClickException(message) from None
    if "jobkit" not in app.extensions:
        raise click.ClickException(
            f"jobkit is not set up on the app {app.name!r}. "
            "Add `from jobkit import JobKit` and `JobKit(app)` where the app is made."
        )
    app_state: AppState = app.extensions["jobkit"]
    if env:
        app.config["JOBKIT_ENV"] = env
        app_state.close()  # The app's factory may already have cached the settings.
    return app_state
