import ast
import os
import subprocess
import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from flask.cli import ScriptInfo

from jobkit.commands.generators import (
    Project,
    generate_job,
    generate_mailer,
    generate_workflow,
    install,
)
from jobkit.config.queue_file import QueueConfig, load_queue_config
from jobkit.config.recurring_file import load_recurring
from jobkit.errors import ConfigurationError

SINGLE_FILE = "from flask import Flask\napp = Flask(__name__)\n"
FACTORY = "from flask import Flask\ndef create_app(mode=None):\n    return Flask(__name__)\n"
WITH_KIT = "from jobkit import JobKit\ndef with_kit(app):\n    JobKit(app)\n    return app\n"
WSGI = "from store import create_app\napplication = create_app()\n"


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


def snapshot_files(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def summarize_changes(changes):
    return {change.path.relative_to(Path.cwd()).as_posix(): change.action for change in changes}


def run_command(*command):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def create_project(tmp_path, monkeypatch):
    """Writes an app into an empty working directory and loads it as the command line would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ("app", "wsgi", "store"):
        monkeypatch.delitem(sys.modules, name, raising=False)

    def load(files, app_import_path=None):
        write_files(tmp_path, files)
        return Project.from_app(ScriptInfo(app_import_path).load_app(), app_import_path)

    yield load
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def project(create_project):
    return create_project({"app.py": SINGLE_FILE})


@pytest.mark.parametrize(
    ("file", "name", "arguments", "expected"),
    [
        ("site_app.py", "__name__", ["site_app.py"], ". site_app jobs"),
        ("site_app.py", "__name__", ["-c", "import site_app"], ". site_app jobs"),
        ("site_app.py", "'My shop'", ["-c", "import site_app"], ". site_app jobs"),
        ("site_app.py", "'os'", ["-c", "import site_app"], ". site_app jobs"),
        ("site_app.py", "'test'", ["-c", "import site_app"], ". site_app jobs"),
        ("store/web/app.py", "__name__", ["store/web/app.py"], ". store store.jobs"),
        ("store/web/app.py", "__name__", ["-m", "store.web.app"], ". store store.jobs"),
        ("store/web/app.py", "'store'", ["-c", "import store.web.app"], ". store store.jobs"),
        ("store/web/app.py", "'My shop'", ["-c", "import store.web.app"], ". store store.jobs"),
        ("bare/app.py", "__name__", ["-c", "import bare.app"], ". bare bare.jobs"),
    ],
)
def test_layout_is_independent_of_entry_point(
    tmp_path, monkeypatch, file, name, arguments, expected
):
    source = f"""
import os
from flask import Flask
from jobkit.config.app_layout import detect_layout
app = Flask({name})
layout = detect_layout(app)
print(os.path.relpath(layout.root), layout.top_level, layout.jobs_package)
"""
    write_files(tmp_path, {"store/__init__.py": "", "store/web/__init__.py": "", file: source})
    monkeypatch.chdir(tmp_path)

    assert run_command(sys.executable, *arguments).strip() == expected


def test_app_with_custom_import_name_uses_its_factory_package(create_project):
    factory = FACTORY.replace("__name__", "'My shop'")
    assert create_project({"store/__init__.py": factory, "wsgi.py": WSGI}).package == "store"


def test_install_creates_top_level_package_for_single_file_app(project):
    assert summarize_changes(install(project)) == {
        "jobs/__init__.py": "create",
        "jobs/application_job.py": "create",
        "config/queue.yml": "create",
        "config/recurring.yml": "create",
    }


def test_install_puts_jobs_inside_a_package(create_project):
    changes = summarize_changes(install(create_project({"store/__init__.py": FACTORY}, "store")))
    assert {"store/jobs/application_job.py", "config/queue.yml"} <= changes.keys()


def test_install_follows_the_config_dir_setting(create_project):
    project = create_project({"app.py": SINGLE_FILE + "app.config['JOBKIT_CONFIG_DIR'] = 'etc'"})
    assert "etc/queue.yml" in summarize_changes(install(project))


def test_repeated_install_preserves_edits(project, tmp_path):
    install(project)
    write_files(tmp_path, {"config/queue.yml": "workers: []"})
    before = snapshot_files(tmp_path)

    assert summarize_changes(install(project)) == {
        "jobs/application_job.py": "identical",
        "config/queue.yml": "exists",
        "config/recurring.yml": "identical",
    }
    assert snapshot_files(tmp_path) == before


@pytest.mark.parametrize("env", [None, "development", "production"])
def test_installed_config_needs_no_environment(project, env):
    install(project)

    assert load_queue_config(Path("config/queue.yml"), env) == QueueConfig()
    assert load_recurring(Path("config/recurring.yml"), env, ZoneInfo("UTC")) == ()


def test_commented_examples_work_when_uncommented(project):
    install(project)
    queue, recurring = Path("config/queue.yml"), Path("config/recurring.yml")
    for path, first_key in ((queue, "# production:"), (recurring, "# clean_up:")):
        head, key, tail = path.read_text().partition(first_key)
        path.write_text(head + "\n".join(line[2:] for line in (key + tail).splitlines()))

    assert len(load_queue_config(queue, "production").workers) == 2
    assert len(load_recurring(recurring, None, ZoneInfo("UTC"))) == 2


def test_install_does_not_shadow_existing_jobs_module(project, tmp_path):
    write_files(tmp_path, {"jobs.py": ""})
    with pytest.raises(ConfigurationError, match="would hide"):
        install(project)


@pytest.mark.parametrize(
    ("name", "module", "class_name"),
    [
        ("SendMail", "send_mail_job", "SendMailJob"),
        ("send_mail", "send_mail_job", "SendMailJob"),
        ("SendMailJob", "send_mail_job", "SendMailJob"),
        ("send_mail_job.py", "send_mail_job", "SendMailJob"),
        ("billing/send-mail", "billing/send_mail_job", "SendMailJob"),
        ("Billing::SendMail", "billing/send_mail_job", "SendMailJob"),
        ("HTTPSync", "http_sync_job", "HTTPSyncJob"),
        ("S3Upload", "s3_upload_job", "S3UploadJob"),
        ("Import", "import_job", "ImportJob"),
    ],
)
def test_job_names(project, name, module, class_name):
    changes = summarize_changes(generate_job(project, name))

    assert f"class {class_name}(ApplicationJob):" in Path(f"jobs/{module}.py").read_text()
    assert changes[f"tests/test_{module.replace('/', '_')}.py"] == "create"


@pytest.mark.parametrize(
    "name",
    ["../x", "/tmp/x", "class", "import/x", "", "9lives", "a//b", "Job", "Application", "x" * 300],
)
def test_invalid_name_writes_nothing(project, tmp_path, name):
    before = snapshot_files(tmp_path)
    with pytest.raises(ConfigurationError):
        generate_job(project, name)
    assert snapshot_files(tmp_path) == before


@pytest.mark.parametrize("queue", ["low", "123", "None", 'a"; import os #\\', "{{ x }}", "größe"])
def test_queue_name_is_escaped_in_generated_source(project, queue):
    generate_job(project, "Sync", queue=queue)

    *_, job_class = ast.parse(Path("jobs/sync_job.py").read_bytes()).body
    assert job_class.body[0].value.value == queue


@pytest.mark.parametrize(
    ("parent", "line"),
    [
        ("Job", "from jobkit import Job"),
        ("BaseJob", "from jobs.billing.base_job import BaseJob"),
        ("lib.jobs:SlowJob", "from lib.jobs import SlowJob"),
    ],
)
def test_parent_class_is_imported_from_its_module(project, parent, line):
    generate_job(project, "billing/base")
    generate_job(project, "Sync", parent=parent)

    assert Path("jobs/sync_job.py").read_text().splitlines()[0] == line


@pytest.mark.parametrize("parent", ["MissingJob", "os; x.Job"])
def test_unknown_parent_is_rejected(project, parent):
    with pytest.raises(ConfigurationError, match="There is no class"):
        generate_job(project, "Sync", parent=parent)


def test_apps_own_base_class_is_not_duplicated(project, tmp_path):
    write_files(tmp_path, {"jobs/__init__.py": "class ApplicationJob: ..."})
    install(project)
    generate_job(project, "Sync")

    assert not Path("jobs/application_job.py").exists()
    assert Path("jobs/sync_job.py").read_text().startswith("from jobs import ApplicationJob\n")


@pytest.mark.parametrize(
    ("conflicting_path", "expected_message"),
    [("tests/test_sync_job.py", "--force"), ("tests", "is a file")],
)
def test_one_conflicting_file_prevents_all_writes(
    project, tmp_path, conflicting_path, expected_message
):
    write_files(tmp_path, {conflicting_path: "edited"})
    before = snapshot_files(tmp_path)

    with pytest.raises(ConfigurationError, match=expected_message):
        generate_job(project, "Sync")
    assert snapshot_files(tmp_path) == before


def test_force_overwrites_only_the_jobs_own_files(project, tmp_path):
    generate_job(project, "Sync")
    write_files(tmp_path, {"jobs/application_job.py": "edited"})

    assert summarize_changes(generate_job(project, "Sync", queue="low", force=True)) == {
        "jobs/application_job.py": "exists",
        "jobs/sync_job.py": "overwrite",
        "tests/test_sync_job.py": "identical",
    }


def test_projects_own_app_fixture_is_used(project, tmp_path):
    write_files(tmp_path, {"conftest.py": "@pytest.fixture\ndef app(): ..."})
    generate_job(project, "Sync")

    assert not Path("tests/conftest.py").exists()
    assert "def app" not in Path("tests/test_sync_job.py").read_text()


def test_mailer_gets_two_templates_for_each_action(create_project):
    project = create_project({"store/__init__.py": FACTORY}, "store")

    assert list(
        summarize_changes(generate_mailer(project, "order", ["confirmation", "PaymentFailed"]))
    ) == [
        "store/mailers/__init__.py",
        "store/mailers/order_mailer.py",
        "store/templates/order_mailer/confirmation.txt",
        "store/templates/order_mailer/confirmation.html",
        "store/templates/order_mailer/payment_failed.txt",
        "store/templates/order_mailer/payment_failed.html",
        "tests/conftest.py",
        "tests/test_order_mailer.py",
    ]


@pytest.mark.parametrize("actions", [[], ["mail"], ["class"], ["../x"]])
def test_invalid_mailer_actions_are_rejected(project, actions):
    with pytest.raises(ConfigurationError):
        generate_mailer(project, "Order", actions)


APPS = {
    "single-file": ({"app.py": SINGLE_FILE}, None),
    "factory": ({"store/__init__.py": FACTORY}, "store"),
    "factory-call": ({"store/__init__.py": FACTORY}, "store:create_app('dev')"),
    "factory-name": ({"store/__init__.py": FACTORY}, "store:create_app"),
    "wsgi": ({"store/__init__.py": FACTORY, "wsgi.py": WSGI}, None),
    "src": ({"src/store/__init__.py": FACTORY}, "src/store"),
}


@pytest.mark.parametrize("kind", APPS)
def test_generated_app_fixture_works_under_plain_pytest(create_project, tmp_path, kind):
    generate_job(create_project(*APPS[kind]), "Sync")
    write_files(
        tmp_path, {"tests/test_app.py": "def test_app(app):\n    assert app.testing is True"}
    )

    # -P keeps the working directory off the import path, as the `pytest` script does.
    assert "1 passed" in run_command(sys.executable, "-P", "-m", "pytest", "tests/test_app.py")


@pytest.mark.parametrize("kind", APPS)
def test_generated_tests_pass(create_project, kind):
    files, app_import_path = APPS[kind]
    with_jobkit = {
        name: source.replace("Flask(__name__)", "with_kit(Flask(__name__))").replace(
            "import Flask\n", f"import Flask\n{WITH_KIT}"
        )
        for name, source in files.items()
    }
    project = create_project(with_jobkit, app_import_path)

    generate_job(project, "billing/send-mail")
    generate_mailer(project, "Order", ["confirmation"])
    generate_workflow(project, "billing/onboarding", queue="low")

    assert "3 passed" in run_command(sys.executable, "-P", "-m", "pytest")


DATABASE_APP = """
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from jobkit import JobKit

db = SQLAlchemy()

class User(db.Model):
    id = db.Column(db.Integer, primary_key=True)

class Visit(db.Model):
    __bind_key__ = "audit"
    id = db.Column(db.Integer, primary_key=True)

def create_app():
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite:///real.sqlite3"
    app.config["SQLALCHEMY_BINDS"] = {"audit": "sqlite:///audit.sqlite3"}
    db.init_app(app)
    JobKit(app)
    with app.app_context():
        db.create_all()
    return app
"""
WRITING_TEST = """
import pytest
from app import User, Visit, db

@pytest.mark.parametrize("repetition", [1, 2])
def test_write(job_queue, repetition):
    db.session.add_all([User(id=1), Visit(id=1)])
    db.session.commit()
"""


@pytest.mark.parametrize("is_factory", [True, False])
def test_generated_app_fixture_does_not_use_the_real_database(create_project, tmp_path, is_factory):
    source = DATABASE_APP + ("" if is_factory else "app = create_app()")
    generate_job(create_project({"app.py": source}), "Sync")
    write_files(tmp_path, {"tests/test_write.py": WRITING_TEST})
    if is_factory:
        for path in tmp_path.glob("instance/*"):
            path.unlink()
    before = snapshot_files(tmp_path / "instance")

    assert "3 passed" in run_command(sys.executable, "-m", "pytest")
    assert snapshot_files(tmp_path / "instance") == before


def test_commands_pass_their_options_to_the_generators(create_project):
    create_project({"app.py": f"{SINGLE_FILE}{WITH_KIT}with_kit(app)\n"})
    generate = (sys.executable, "-m", "jobkit", "generate")

    run_command(*generate, "job", "Base")
    run_command(*generate, "job", "Sync")
    run_command(*generate, "job", "Sync", "--queue", "low", "--parent", "BaseJob", "--force")
    output = run_command(*generate, "mailer", "Order", "confirmation", "receipt")

    source = Path("jobs/sync_job.py").read_text()
    assert "class SyncJob(BaseJob):" in source
    assert 'queue_as = "low"' in source
    assert "order_mailer/receipt.txt" in output
