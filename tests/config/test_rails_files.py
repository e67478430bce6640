"""Files from a Rails 8 app load unchanged."""

from zoneinfo import ZoneInfo

import pytest

from jobkit.config.queue_file import load_queue_config
from jobkit.config.recurring_file import load_recurring
from jobkit.errors import ConfigurationError

UTC = ZoneInfo("UTC")
QUEUE_FILE = """\
default: &default
  dispatchers:
    - polling_interval: 1
      batch_size: 500
  workers:
    - queues: "*"
      threads: 3
      processes: <%= ENV.fetch("JOB_CONCURRENCY", 1) %>
      polling_interval: 0.1

development:
  <<: *default

test:
  <<: *default

production:
  <<: *default
"""
RECURRING_FILE = """\
production:
  clear_solid_queue_finished_jobs:
    command: "SolidQueue::Job.clear_finished_in_batches(sleep_between_batches: 0.3)"
    schedule: every hour at minute 12
"""


@pytest.fixture
def write_file(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "file.yml").write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize("env", [None, "production"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("variable", "process_count"), [("", 1), ("4", 4)])
def test_generated_queue_file_loads(
    write_file, monkeypatch, env, encoding, variable, process_count
):
    monkeypatch.setenv("JOB_CONCURRENCY", variable)
    path = write_file(QUEUE_FILE.replace("\n", "\r\n"), encoding)

    [worker] = load_queue_config(path, env).workers

    assert (worker.processes, worker.threads) == (process_count, 3)


@pytest.mark.parametrize("env", [None, "production"])
def test_generated_cleanup_task_is_skipped_with_one_notice(write_file, caplog, env):
    assert load_recurring(write_file(RECURRING_FILE), env, UTC) == ()
    [notice] = caplog.messages
    assert "'clear_solid_queue_finished_jobs' is skipped" in notice


def test_cleanup_command_with_more_code_is_rejected(write_file):
    path = write_file(RECURRING_FILE.replace('0.3)"', '0.3); Report.send()"'))
    with pytest.raises(ConfigurationError, match="no code is evaluated"):
        load_recurring(path, "production", UTC)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("<%= ENV['SET'] %>", 7),
        ('"<%= ENV["SET"] %>"', "7"),
        ("<%=ENV.fetch('UNSET', 5).to_i-%>", 5),
        ('<%= ENV.fetch("UNSET") { 0.5 } %>', 0.5),
        ('<%= Integer(ENV.fetch("UNSET") { ENV.fetch("SET", 2) }) %>', 7),
        ('<%= (ENV["UNSET"].presence || "*") %>', "*"),
        ('<%= ENV["SET"] %>_<%= ENV.fetch("UNSET", "a: b") %>  # <%= `ls` %>', "7_a: b"),
        ("<%= ENV['YAML'] %>", "x\n  queue: injected"),
    ],
)
def test_environment_lookup_is_substituted_as_one_scalar(write_file, monkeypatch, value, expected):
    monkeypatch.setenv("SET", "7")
    monkeypatch.setenv("YAML", "x\n  queue: injected")
    path = write_file(f"a:\n  class: X\n  schedule: hourly\n  args: {value}\n")

    [task] = load_recurring(path, None, UTC)

    assert (task.args, task.queue) == ((expected,), None)
