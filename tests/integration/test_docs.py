"""Every Python block of the README and the manual runs, and so does every test that one defines.

A page's blocks run in order in one fresh module, in an empty directory. The module starts with
`app` (in testing mode, its context pushed), `db` and `kit`. The tables of `db` are created after
each block. A page's tests get the fixtures that they name, for the final value of `app`.
"""

import inspect
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest
from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from jobkit import JobKit, signals

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def extract_blocks(path):
    """Each block, padded so that a traceback shows the page's own line numbers."""
    text = path.read_text()
    for block in BLOCK.finditer(text):
        yield "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])


def collect_cases():
    for path in PAGES:
        code = "".join(extract_blocks(path))
        tests = re.findall(r"^def (test_\w+)", code, re.MULTILINE)
        if code and not tests:
            yield pytest.param(path, None, id=path.name)
        yield from (pytest.param(path, name, id=f"{path.name}-{name}") for name in tests)


@pytest.fixture
def restore_signal_receivers():
    """Disconnect the signal receivers that were connected during the test."""
    events = [event for event in vars(signals).values() if isinstance(event, signals.Signal)]
    before = {event: set(event.receivers_for(None)) for event in events}
    yield
    for event, known in before.items():
        for listener in set(event.receivers_for(None)) - known:
            event.disconnect(listener)


@pytest.fixture
def page(path, tmp_path, monkeypatch, restore_signal_receivers):
    module = ModuleType(f"page_{path.stem.lower().replace('-', '_')}")
    module.__file__ = str(tmp_path / f"{module.__name__}.py")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)

    app = module.app = Flask(module.__name__, instance_path=str(tmp_path / "instance"))
    app.config.update(TESTING=True, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/page.sqlite3")
    db = module.db = SQLAlchemy(app)
    kit = module.kit = JobKit(app)
    with app.app_context():
        for code in extract_blocks(path):
            exec(compile(code, path, "exec"), vars(module))
            db.create_all()
        yield module
        kit.close()
        db.engine.dispose()


@pytest.fixture
def app(page):
    return page.app


@pytest.fixture
def client(app):
    return app.test_client()


@pytest.mark.parametrize(("path", "test"), list(collect_cases()))
def test_examples_run(page, test, request):
    if test:
        function = getattr(page, test)
        function(*map(request.getfixturevalue, inspect.signature(function).parameters))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_block_pattern_matches_every_python_fence(path):
    fences = re.findall(r"^\s*```\s*py", path.read_text(), re.MULTILINE | re.IGNORECASE)
    assert len(fences) == len(list(extract_blocks(path)))
