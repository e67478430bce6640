"""Run code in a subprocess, to test process start-up, forks and exit."""

import subprocess
import sys
import textwrap

_HEADER = """
import os
from flask import Flask
from jobkit import Job, JobKit

app = Flask(__name__)

class PrintJob(Job):
    def perform(self, text):
        print(text, flush=True)
"""


def run_script(directory, code):
    """Run `code` after `_HEADER`, and return its stdout and stderr."""
    (directory / "script.py").write_text(_HEADER + textwrap.dedent(code))
    result = subprocess.run(
        [sys.executable, "script.py"],
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout
