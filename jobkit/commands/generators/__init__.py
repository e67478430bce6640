"""Writes starter files into an app. A generator writes all of its files or none."""

from jobkit.commands.generators.files import Change
from jobkit.commands.generators.jobs import generate_job, generate_workflow, install
from jobkit.commands.generators.mailers import generate_mailer
from jobkit.commands.generators.project import Project

__all__ = ["Change", "Project", "generate_job", "generate_mailer", "generate_workflow", "install"]
