from datetime import date
from textwrap import dedent
from zoneinfo import ZoneInfo

import pytest

from jobkit.config.cron import Schedule
from jobkit.config.queue_file import (
    DispatcherConfig,
    QueueConfig,
    WorkerConfig,
    load_queue_config,
    parse_queues,
)
from jobkit.config.recurring_file import RecurringTask, load_recurring
from jobkit.errors import ConfigurationError

BERLIN = ZoneInfo("Europe/Berlin")
TASK = "class: CleanUpJob, schedule: every day at 4am"
QUEUE_FILE = """\
default: &default
  dispatchers:
    - polling_interval: 1
      batch_size: 500
      concurrency_maintenance: true
      concurrency_maintenance_interval: 600
  scheduler:
    dynamic_tasks_enabled: false
    polling_interval: 5
  workers:
    - queues: "*"
      threads: 2

development:
  <<: *default

production:
  <<: *default
  workers:
    - queues: [payments, mail*]  # für die Kasse
      threads: 5
      processes: 2
      polling_interval: 250ms
      max_jobs: 10_000
      max_memory: 1GB
    - queues: a, b
"""
PRODUCTION = QueueConfig(
    workers=(
        WorkerConfig(("payments", "mail*"), 5, 2, 0.25, max_jobs=10_000, max_memory=2**30),
        WorkerConfig(("a", "b")),
    ),
    dispatcher=DispatcherConfig(polling_interval=1, batch_size=500),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.yml"


@pytest.fixture
def read_queues(path):
    def load(text, env=None, encoding="utf-8"):
        path.write_bytes(dedent(text).encode(encoding))
        return load_queue_config(path, env)

    return load


@pytest.fixture
def read_tasks(path):
    def load(text, env=None):
        path.write_bytes(dedent(text).encode())
        return load_recurring(path, env, BERLIN)

    return load


def get_error_message(path, load, *args):
    """Return the one-line error of `load(*args)`, without its required `path` prefix."""
    with pytest.raises(ConfigurationError) as raised:
        load(*args)
    [line] = str(raised.value).splitlines()
    assert line.startswith(f"{path}: ")
    return line.removeprefix(f"{path}: ")


def test_missing_files_load_defaults(path):
    assert load_queue_config(path, None) == QueueConfig((WorkerConfig(),), DispatcherConfig())
    assert load_recurring(path, None, BERLIN) == ()


@pytest.mark.parametrize("text", ["", "\n", "# later\n", "---\n", "{}", "production:\n"])
def test_empty_files_load_defaults(read_queues, read_tasks, text):
    assert read_queues(text) == QueueConfig()
    assert read_tasks(text) == ()


def test_solid_queues_keys_all_load(read_queues):
    assert read_queues(QUEUE_FILE, "production") == PRODUCTION


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (QUEUE_FILE, "utf-8-sig"),
        (QUEUE_FILE, "utf-16"),
        (QUEUE_FILE.replace("\n", "\r\n"), "utf-8"),
        (QUEUE_FILE.replace("threads", "Threads").replace("production", "Production"), "utf-8"),
        (QUEUE_FILE.replace("max_jobs", "max-jobs").replace("processes", ":processes"), "utf-8"),
        (QUEUE_FILE.replace("threads: 5", 'threads: "5"'), "utf-8"),
        (QUEUE_FILE + "    -\n# threads: <%= 3 %>\ntest:\n", "utf-8"),
    ],
    ids=["bom", "utf-16", "crlf", "letter-case", "key-styles", "quoted-number", "leftovers"],
)
def test_file_loads_regardless_of_encoding_and_key_style(read_queues, text, encoding):
    assert read_queues(text, "production", encoding) == PRODUCTION


def test_unsupported_encoding_error_suggests_utf_8(path, read_queues):
    assert "Save it as UTF-8" in get_error_message(
        path, read_queues, QUEUE_FILE, "production", "cp1252"
    )


def test_no_break_space_error_names_its_line(path, read_queues):
    text = QUEUE_FILE.replace("batch_size: ", "batch_size:\N{NO-BREAK SPACE}")
    assert "no-break space on line 4" in get_error_message(path, read_queues, text, "production")


def test_directory_path_is_reported_as_unreadable(path):
    path.mkdir()
    assert "cannot be read" in get_error_message(path, load_queue_config, path, None)


def test_default_section_applies_to_environments_without_a_section(read_queues):
    assert read_queues(QUEUE_FILE, "staging").workers == (WorkerConfig(threads=2),)
    assert read_queues("default: {workers: [{threads: 7}]}").workers == (WorkerConfig(threads=7),)


def test_sections_require_jobkit_env(path, read_queues, read_tasks):
    assert "Set JOBKIT_ENV" in get_error_message(path, read_queues, QUEUE_FILE)
    assert "Set JOBKIT_ENV" in get_error_message(path, read_tasks, f"production: {{a: {{{TASK}}}}}")


@pytest.mark.parametrize(
    "text",
    [
        "workers:\n  - threads: 7",
        "workers:\n  threads: 7",
        "workers:\n  - threads: 7\n    queues:\ndispatchers:\nscheduler:",
        "usual: &usual {threads: 7}\nworkers:\n  - <<: *usual",
        "size: &size 7\nworkers:\n  - threads: *size",
        "base: &base {workers: [{threads: 7}]}\n<<: *base",
    ],
)
@pytest.mark.parametrize("env", [None, "production"])
def test_file_without_sections_applies_to_every_environment(read_queues, text, env):
    assert read_queues(text, env) == QueueConfig(workers=(WorkerConfig(threads=7),))


def test_multiple_dispatchers_merge_to_shortest_interval_and_largest_batch(read_queues):
    config = read_queues(
        "dispatchers: [{polling_interval: 0.2, batch_size: 10}, {batch_size: 2000}]"
    )
    assert config == QueueConfig(dispatcher=DispatcherConfig(0.2, 2000))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workers:\n  - thread: 3", "workers: entry 1: 'thread' is not a key here. Did you mean"),
        ("worker:\n  threads: 3", "'worker' is not a key here. Did you mean workers?"),
        ("production:\n  wrokers: []", "production: 'wrokers' is not a key here. Did you mean"),
        ("workers:\n  - threads: 0", "workers: entry 1: threads: 0 is too few"),
        ("workers:\n  - threads: 2.5", "workers: entry 1: threads: 2.5 is not a whole number"),
        ("workers:\n  - threads: yes", "workers: entry 1: threads: True is not a whole number"),
        ("workers:\n  - max_memory: 512", "workers: entry 1: max_memory: 512 is not a size"),
        ("workers:\n  - polling_interval: 1:30", "workers: entry 1: polling_interval: '1:30' is"),
        ("workers: 3", "workers: 3 is not a set of options"),
        ("workers:\n  - {threads: 1, Threads: 2}", "workers: entry 1: threads is set twice"),
        ("workers:\n  - threads: 1\n    threads: 2", "line 3: 'threads' is already set on line 2"),
        ("workers:\n  - queues: *\n", "line 2: a bare * refers to an &anchor"),
        ("workers:\n\t- threads: 3", "line 2: YAML does not allow a tab"),
        ("workers:\n  - threads: <%= Etc.nprocessors %>", "line 2: ERB code is not evaluated"),
        ("workers:\n  - threads: <%= ENV.fetch('N', 2) * 2 %>", "line 2: ERB code is not"),
        ("<% if true %>\nworkers:\n<% end %>", "line 1: ERB code is not evaluated"),
        ("workers:\n  - threads: <%= ENV.fetch('N') %>", "line 2: the environment variable N is"),
        ("workers:\n  - threads: !ENV N", "line 2: tags"),
        ("workers:\n  - threads: 1\n   queues: a", "line 3: while parsing"),
        ("workers:\n---\nworkers:", "line 2: a second document"),
        ("```yaml\nworkers:\n```", "line 1: a value cannot start with a bare `"),
        ("- threads: 3", "it holds a list"),
        ("workers: [{}]\ntest: {workers: []}", "'workers' is outside the environment sections"),
    ],
)
def test_queue_yml_error_has_location_and_suggestion(path, read_queues, text, message):
    assert get_error_message(path, read_queues, text, "development").startswith(message)


@pytest.mark.parametrize("value", ["a, b*", "a,b*,", ["a", "b*"], ("a,b*", "a"), [":a", " b* "]])
def test_queues_are_a_list_or_comma_separated(value):
    assert parse_queues(value) == ("a", "b*")


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [("*x", "prefix"), ("a*b", "prefix"), ("a b", "commas"), (" ", "no queue"), ([{}], "not text")],
)
def test_queues_that_would_match_nothing_are_rejected(value, expected_message):
    with pytest.raises(ConfigurationError, match=expected_message):
        parse_queues(value)


def test_recurring_task_with_every_key(read_tasks):
    tasks = read_tasks("""
        Weekly-Report:
          class: jobs.ReportJob
          schedule: every friday at 9:30
          args: [sales, {Detailed: true}]
          queue: reports
          priority: -1
          description: For the board
          catch_up: None
    """)

    assert tasks == (
        RecurringTask(
            key="Weekly-Report",
            schedule=Schedule.parse("every friday at 9:30", BERLIN),
            job_class="jobs.ReportJob",
            args=("sales",),
            kwargs={"Detailed": True},
            queue="reports",
            priority=-1,
            description="For the board",
            catch_up="none",
        ),
    )


@pytest.mark.parametrize(
    ("entry_text", "args", "kwargs"),
    [
        ("args: null", (), {}),
        ("args: 0", (0,), {}),
        ("args: [[1, 2]]", ([1, 2],), {}),
        ("args: {days: 30, on: friday}", (), {"days": 30, "on": "friday"}),
        ("args: [{1: a}], kwargs: {}", ({1: "a"},), {}),
        ("kwargs: {days: 30}", (), {"days": 30}),
        ("args: [9:30, 007, 2027-01-05]", ("9:30", "007", date(2027, 1, 5)), {}),
    ],
)
def test_arguments(read_tasks, entry_text, args, kwargs):
    [task] = read_tasks(f"clean_up: {{{TASK}, {entry_text}}}")
    assert (task.args, task.kwargs, task.catch_up) == (args, kwargs, "latest")


def test_another_environments_section_is_not_read_as_a_task(read_tasks, caplog):
    text = f"production:\n  clean_up: {{{TASK}}}"

    assert [task.key for task in read_tasks(text, "production")] == ["clean_up"]
    assert read_tasks(text, "development") == ()
    assert caplog.messages == []


def test_deployed_environment_with_no_section_is_warned_about(read_tasks, caplog):
    assert read_tasks(f"production:\n  clean_up: {{{TASK}}}", "prod") == ()
    assert "has sections for production, not prod" in caplog.text


def test_empty_section_opts_out_of_the_default(read_tasks):
    text = f"default:\n  clean_up: {{{TASK}}}\ntest:"
    assert (len(read_tasks(text, "staging")), len(read_tasks(text, "test"))) == (
        1,
        0,
    )


def test_tasks_can_share_keys_through_anchors(read_tasks):
    tasks = read_tasks("""
        nightly: &nightly {schedule: "@daily", queue: low}
        first: &first {<<: *nightly, class: FirstJob}
        second: {<<: *first, class: SecondJob}
    """)
    assert [(task.key, task.queue) for task in tasks] == [("first", "low"), ("second", "low")]


@pytest.mark.parametrize("key", ["production", "schedule", "args", "on", "2027"])
def test_task_can_have_any_key(read_tasks, key):
    assert [task.key for task in read_tasks(f"{key}: {{{TASK}}}")] == [key]
    assert [task.key for task in read_tasks(f"default:\n  {key}: {{{TASK}}}")] == [key]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {class: X}", "a: it has no schedule"),
        ("a: {schedule: every day}", "a: it has no class"),
        ("a: {clas: X, shedule: every day}", "a: 'clas' is not a key here. Did you mean class?"),
        ("a: {command: 'X.run()', schedule: every day}", "a: command: no code is evaluated"),
        ("a: {class: X, schedule: every 0 minutes}", "a: Cannot use the schedule 'every 0 min"),
        ("a: {class: X, schedule: 9:30}", "a: Cannot use the schedule '9:30'"),
        (f"a: {{{TASK}, catch_up: lastest}}", "a: catch_up: 'lastest' is not an option. Did"),
        (f"a: {{{TASK}, priority: high}}", "a: priority: 'high' is not a whole number"),
        (f"a: {{{TASK}, args: {{1: x}}}}", "a: args: keyword arguments are"),
        (f"a: {{{TASK}, args: 2027-02-30}}", "a date or number is wrong"),
        ("a:\n  schedule: */5 * * * *", "line 2: a bare *"),
        ("a:\n  queue: \u201cmail\u201d", "line 2: replace the curly quotes"),
        ("a:\n  queue:\xa0mail", "Replace the no-break space on line 2"),
        ("a:\n  schedule: @daily", "line 2: a value cannot start with a bare @"),
        (f"a: {{{TASK}}}\na: {{{TASK}}}", "line 2: 'a' is already set on line 1"),
        (f"a: {{{TASK}}}\nproduction: {{b: {{{TASK}}}}}", "'a' is outside the environment"),
        ("production: {a: {class: X}}", "production: a: it has no schedule"),
        (f"{'k' * 201}: {{{TASK}}}", "the key 'kkk"),
    ],
)
def test_recurring_yml_error_has_location_and_suggestion(path, read_tasks, text, message):
    assert get_error_message(path, read_tasks, text, "development").startswith(message)
