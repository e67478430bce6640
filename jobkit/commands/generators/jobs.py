"""`jobkit install`, `jobkit generate job` and `jobkit generate workflow`."""

import re
from keyword import iskeyword

from jobkit.commands.generators.app_fixture import build_test_files
from jobkit.commands.generators.files import Change, File, render_template, write_files
from jobkit.commands.generators.names import ClassName
from jobkit.commands.generators.project import Project
from jobkit.errors import ConfigurationError

_BASE_CLASS = "ApplicationJob"


def install(project: Project) -> list[Change]:
    """Write `jobs/` and the config files. Existing files are not modified."""
    files = project.get_missing_init_files("jobs")
    if _find_defining_module(project, _BASE_CLASS) in (None, _get_base_module(project)):
        files.append(_build_base_file(project))
    for name in ("queue.yml", "recurring.yml"):
        content = render_template(name, jobs_package=project.get_import_name("jobs"))
        files.append(File(project.config_dir / name, content, shared=True))
    return write_files(files)


def generate_job(
    project: Project,
    name: str,
    *,
    queue: str | None = None,
    parent: str | None = None,
    force: bool = False,
) -> list[Change]:
    """Write a job, its test and a missing `ApplicationJob`. `parent` may be a dotted name."""
    job = ClassName.parse(name, suffix="Job")
    parent_module, _, parent_name = (parent or _BASE_CLASS).replace(":", ".").rpartition(".")
    if parent_name == job.name:
        raise ConfigurationError(f"{job.name} is the name of its own parent. Choose another.")

    files = project.get_missing_init_files("jobs", *job.packages)
    if not parent_module:
        parent_module = _find_defining_module(project, parent_name) or ""
    if not parent_module and parent_name == _BASE_CLASS:
        parent_module = _get_base_module(project)
        files.append(_build_base_file(project))
    if not all(_is_identifier(part) for part in (*parent_module.split("."), parent_name)):
        raise ConfigurationError(
            f"There is no class {parent!r} in {project.get_directory('jobs')}. Generate it "
            "first, or give --parent its dotted name, such as billing.base.BillingJob."
        )

    files += _build_class_files(
        project, job, "job", queue, parent=parent_name, parent_module=parent_module
    )
    return write_files(files, force=force)


def generate_workflow(
    project: Project, name: str, *, queue: str | None = None, force: bool = False
) -> list[Change]:
    """Write a workflow in the `jobs` package, and its test."""
    workflow = ClassName.parse(name, suffix="Workflow")
    files = project.get_missing_init_files("jobs", *workflow.packages)
    files += _build_class_files(project, workflow, "workflow", queue)
    return write_files(files, force=force)


def _build_class_files(
    project: Project, cls: ClassName, template: str, queue: str | None, **context: object
) -> list[File]:
    if queue is not None and not (queue.strip() and queue.isprintable()):
        raise ConfigurationError(f"{queue!r} is not a queue name. Write one like payments.")
    source = render_template(f"{template}.py", name=cls.name, queue=queue, **context)
    path = project.get_directory("jobs", *cls.packages) / f"{cls.module}.py"
    module = project.get_import_name("jobs", *cls.packages, cls.module)
    test_files = build_test_files(
        project, cls.test_module, f"test_{template}.py", name=cls.name, source=module
    )
    return [File(path, source), *test_files]


def _get_base_module(project: Project) -> str:
    return project.get_import_name("jobs", "application_job")


def _build_base_file(project: Project) -> File:
    path = project.get_directory("jobs") / "application_job.py"
    return File(path, render_template("application_job.py"), shared=True)


def _find_defining_module(project: Project, class_name: str) -> str | None:
    """Search the source, since importing the app's jobs could fail or have side effects."""
    if class_name == "Job":
        return "jobkit"
    definition = re.compile(rf"^class {re.escape(class_name)}\b".encode(), re.MULTILINE)
    for path in sorted(
        project.get_directory("jobs").rglob("*.py"), key=lambda p: (len(p.parts), p)
    ):
        if path.is_file() and definition.search(path.read_bytes()):
            parts = path.relative_to(project.root).with_suffix("").parts
            return ".".join(parts).removesuffix(".__init__")
    return None


def _is_identifier(text: str) -> bool:
    return text.isidentifier() and not iskeyword(text)
