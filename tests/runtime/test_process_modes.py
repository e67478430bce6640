"""Workers that are detached, reloaded, or inside the web process."""

import os
import re
import signal
import sys
from contextlib import suppress
from urllib.request import urlopen

import psutil
import pytest

from tests.sample import kit
from tests.sample.jobs.basic import BarrierJob, EventJob
from tests.support.environment import ROOT, WorkerProcess
from tests.support.service import find_free_port
from tests.support.waiting import wait_until

WEB_APP = """
from flask import Flask
from jobkit import Job, JobKit
from tests.sample import create_app, record_event
from tests.sample.jobs.basic import BarrierJob, EventJob

app = create_app()

class VersionJob(Job):
    def perform(self):
        record_event("version", "one")

@app.get("/<name>")
def enqueue(name):
    job_classes = {"barrier": BarrierJob, "event": EventJob, "version": VersionJob}
    return job_classes[name].perform_later().job_id
"""


@pytest.fixture
def project(environment):
    """Return a function that runs commands in a directory with an editable app."""
    directory = environment.directory / "project"
    directory.mkdir()
    (directory / "web.py").write_text(WEB_APP)

    def run(*cli_args, **env):
        process_env = environment.build_process_env(
            PYTHONPATH=str(ROOT), PYTHONDONTWRITEBYTECODE="1", **env
        )
        log = environment.directory / f"project-{len(environment.workers)}.log"
        environment.workers.append(
            WorkerProcess([sys.executable, "-m", *cli_args], process_env, log, directory)
        )
        return environment.workers[-1]

    run.source = directory / "web.py"
    return run


def fetch_text(port, path):
    def try_fetch():
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/{path}", timeout=20) as response:
            return response.read().decode()

    return wait_until(try_fetch, 60, interval=0.1)


def test_start_restart_and_stop(environment):
    def parse_pid(output):
        return int(re.search(r"Started \(pid (\d+)\)", output)[1])

    (env_file := environment.directory / "settings.env").write_text("JOBKIT_ENV=staging\n")
    try:
        first = parse_pid(environment.run_cli("--env-file", env_file, "start", "--queues", "a"))
        assert "already running" in environment.run_cli("start", status=1)
        second = parse_pid(environment.run_cli("restart"))
        assert second != first
        assert "--queues=a" in psutil.Process(second).cmdline()
        environment.wait_for_state(EventJob.set(queue="a").perform_later(), "finished")
    finally:
        stopped = environment.run_cli("stop")
    assert stopped == f"Stopped (pid {second}).\n"
    assert "not running" in environment.run_cli("stop")
    log = (environment.directory / "jobkit.log").read_text()
    assert ("Performed EventJob" in log, log.count("Environment: staging")) == (True, 2)


def test_start_reports_failure_reason(environment):
    (environment.directory / "queue.yml").write_text("workers: [{thread: 3}]")
    assert "threads" in environment.run_cli("start", status=1)


def test_health_reflects_workers_on_this_host(make_environment):
    environment = make_environment("postgresql", JOBKIT_ALIVE_THRESHOLD=3)
    assert "No worker is running" in environment.run_cli("health", status=1)
    supervisor = environment.start_worker()
    environment.wait_for_state(EventJob.perform_later(), "finished")
    assert "Healthy" in environment.run_cli("health")
    supervisor.signal_group(signal.SIGSTOP)
    frozen_at = environment.app_state.now()
    wait_until(lambda: environment.app_state.now() > frozen_at + 3)
    assert "No worker is running" in environment.run_cli("health", status=1)


def test_reload_runs_new_code_and_releases_running_job(environment, project):
    project.source.write_text(
        WEB_APP.replace("create_app()", "create_app(); app.import_name = __name__")
    )
    job = BarrierJob.perform_later()
    worker = project("jobkit", "--app", "web", "work", "--reload")
    environment.wait_for_event("start")
    with project.source.open("a") as source:
        source.write("with app.app_context():\n    VersionJob.perform_later()\n")
    environment.wait_for_event("version")
    environment.release_barrier()
    assert environment.wait_for_state(job, "finished").errors == []
    worker.stop()


def test_debug_server_runs_jobs_and_reload_is_not_a_crash(environment, project):
    port = find_free_port()
    project("flask", "--app", "web", "--debug", "run", "--port", str(port))
    job_id = fetch_text(port, "barrier")
    environment.wait_for_event("start")

    def has_reloaded():
        os.utime(project.source)
        return kit.find(job_id).state == "ready"

    wait_until(has_reloaded, 60, interval=0.5)
    environment.release_barrier()
    wait_until(
        lambda: fetch_text(port, "event") and kit.find(job_id).state == "finished", 60, interval=0.5
    )
    assert (kit.find(job_id).executions, kit.find(job_id).errors) == (1, [])


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_gunicorn_preload_shares_no_connection_and_starts_a_worker_in_each_child(
    make_environment, database
):
    environment, port = make_environment(database, JOBKIT_RUN_WORKER=True), find_free_port()
    (environment.directory / "web.py").write_text(
        WEB_APP + "with app.app_context():\n    EventJob.perform_later()\n"
    )
    command = [
        sys.executable,
        "-m",
        "gunicorn",
        "--preload",
        "-w",
        "3",
        "-b",
        f"127.0.0.1:{port}",
        "web:app",
    ]
    server = WorkerProcess(
        command,
        environment.build_process_env(PYTHONPATH=str(ROOT)),
        environment.directory / "log",
        environment.directory,
    )
    environment.workers.append(server)
    assert len({fetch_text(port, "event") for _ in range(30)}) == 30
    environment.wait_for_count("finished", 31)
    server.stop()
    assert len(environment.get_events("ran")) == 31
    assert "ERROR" not in server.log
