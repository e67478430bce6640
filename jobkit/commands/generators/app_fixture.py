"""Ensures that a generated test has the `app` fixture that `job_queue` requires."""

import re
from pathlib import Path

from jobkit.commands.generators.files import File, render_template
from jobkit.commands.generators.project import Project

_APP_FIXTURE = re.compile(rb"""^def app\(|fixture\(.*name=["']app["']""", re.MULTILINE)


def build_test_files(project: Project, module: str, template: str, **context: object) -> list[File]:
    """Return the test, and a new `conftest.py` if needed. An existing one is never edited."""
    conftest = project.tests_dir / "conftest.py"
    has_fixture = _has_app_fixture(conftest) or _has_app_fixture(
        conftest.parents[1] / "conftest.py"
    )
    context |= {
        "app": project.app_import,
        "in_src": project.root != project.tests_dir.parent,
        "own_fixture": conftest.exists() and not has_fixture,
    }
    test = File(project.tests_dir / f"{module}.py", render_template(template, **context))
    if has_fixture or conftest.exists():
        return [test]
    return [File(conftest, render_template("conftest.py", **context), shared=True), test]


def _has_app_fixture(conftest: Path) -> bool:
    return conftest.is_file() and bool(_APP_FIXTURE.search(conftest.read_bytes()))
