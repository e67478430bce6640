"""`jobkit generate mailer`."""

from collections.abc import Iterable

from jobkit.commands.generators.app_fixture import build_test_files
from jobkit.commands.generators.files import Change, File, render_template, write_files
from jobkit.commands.generators.names import ClassName, to_snake_case
from jobkit.commands.generators.project import Project
from jobkit.errors import ConfigurationError
from jobkit.utils.class_names import get_template_directory

# A method with one of these names would shadow `Mailer.mail` or the `@email` decorator.
_RESERVED_NAMES = ("mail", "email")


def generate_mailer(
    project: Project, name: str, actions: Iterable[str], *, force: bool = False
) -> list[Change]:
    """Write a mailer, a text and an HTML template for each of its actions, and a test."""
    mailer = ClassName.parse(name, suffix="Mailer")
    subjects = {
        method: method.replace("_", " ").capitalize() for method in _parse_method_names(actions)
    }
    if project.template_dir is None:
        raise ConfigurationError("Mail needs templates. Give the Flask app a template_folder.")

    files = project.get_missing_init_files("mailers", *mailer.packages)
    path = project.get_directory("mailers", *mailer.packages) / f"{mailer.module}.py"
    files.append(File(path, render_template("mailer.py", name=mailer.name, subjects=subjects)))
    files += [
        File(
            project.template_dir / get_template_directory(mailer.name) / f"{method}.{extension}",
            render_template(f"mail.{extension}", subject=subject),
        )
        for method, subject in subjects.items()
        for extension in ("txt", "html")
    ]
    files += build_test_files(
        project,
        mailer.test_module,
        "test_mailer.py",
        name=mailer.name,
        source=project.get_import_name("mailers", *mailer.packages, mailer.module),
        subjects=subjects,
    )
    return write_files(files, force=force)


def _parse_method_names(actions: Iterable[str]) -> list[str]:
    methods = [to_snake_case(action) for action in actions]
    if not methods:
        raise ConfigurationError("A mailer needs an action. Name one, such as confirmation.")
    for method in methods:
        if method in _RESERVED_NAMES:
            raise ConfigurationError(f"Mailers already use the name {method!r}. Choose another.")
    return methods
