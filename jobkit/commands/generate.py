"""`jobkit install` and `jobkit generate`."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from jobkit.commands.app import get_script_info, load_app_state
from jobkit.commands.database import upgrade_tables

if TYPE_CHECKING:
    from jobkit.commands.generators import Change, Project

_force_option = click.option("-f", "--force", is_flag=True, help="Overwrite files that exist.")


@click.command()
def install() -> None:
    """Write jobs/ and config/, and create the tables. Safe to repeat."""
    from jobkit.commands import generators

    app_state = load_app_state()
    _echo_changes(generators.install(_load_project()))
    if app_state.settings.queue_adapter not in ("inline", "async", "test", "celery", "rq"):
        upgrade_tables(app_state)


@click.group()
def generate() -> None:
    """Write a job, a workflow or a mailer, with a test."""


@generate.command()
@click.argument("name")
@click.option("--queue", help="The job's queue.")
@click.option("--parent", help="The class to inherit from, instead of ApplicationJob.")
@_force_option
def job(name: str, queue: str | None, parent: str | None, force: bool) -> None:
    """Write a job. NAME is such as SendMail, send_mail or billing/send-mail."""
    from jobkit.commands.generators import generate_job

    _echo_changes(generate_job(_load_project(), name, queue=queue, parent=parent, force=force))


@generate.command()
@click.argument("name")
@click.option("--queue", help="The workflow's queue.")
@_force_option
def workflow(name: str, queue: str | None, force: bool) -> None:
    """Write a workflow. NAME is such as Onboarding or billing/refund."""
    from jobkit.commands.generators import generate_workflow

    _echo_changes(generate_workflow(_load_project(), name, queue=queue, force=force))


@generate.command()
@click.argument("name")
@click.argument("actions", nargs=-1, required=True)
@_force_option
def mailer(name: str, actions: tuple[str, ...], force: bool) -> None:
    """Write a mailer, with templates for each of ACTIONS."""
    from jobkit.commands.generators import generate_mailer

    _echo_changes(generate_mailer(_load_project(), name, actions, force=force))


def _load_project() -> Project:
    from jobkit.commands.generators import Project

    return Project.from_app(load_app_state().app, get_script_info().app_import_path)


def _echo_changes(changes: Iterable[Change]) -> None:
    for change in changes:
        color = "green" if change.action in ("create", "overwrite") else "blue"
        click.echo(f"{click.style(f'{change.action:>10}', color)}  {os.path.relpath(change.path)}")
