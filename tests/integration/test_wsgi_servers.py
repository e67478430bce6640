"""The app enqueues correctly under production WSGI servers with their default options."""

import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from jobkit.adapters.outbox import get_outbox_backlog
from tests.support.environment import WorkerProcess
from tests.support.manual_worker import ManualWorker
from tests.support.service import HOST, find_binary, find_free_port
from tests.support.waiting import wait_until

GUNICORN = "gunicorn --bind {address} --workers 2 tests.sample.web"
COMMANDS = {
    "gunicorn": GUNICORN,
    "gunicorn --preload": f"{GUNICORN} --preload",
    "gunicorn gevent": f"{GUNICORN} --worker-class gevent",
    "uwsgi": "uwsgi --http-socket {address} --processes 4 --module tests.sample.web -H {prefix}",
}
ACTIONS = ("enqueue", "commit", "rollback")


@pytest.mark.parametrize("queue", ["shared", "separate"])
@pytest.mark.parametrize("server", COMMANDS)
def test_exactly_the_kept_jobs_run(make_environment, postgresql, server, queue):
    config = {"JOBKIT_DATABASE_URI": postgresql.create_database()} if queue == "separate" else {}
    environment, address = make_environment("postgresql", **config), f"{HOST}:{find_free_port()}"
    program, *options = (
        word.format(address=address, prefix=sys.prefix) for word in COMMANDS[server].split()
    )
    binary = find_binary(program, package=program, prefer=[Path(sys.executable).parent])
    # uWSGI embeds Python, so it lacks the interpreter's own search path for shared libraries.
    process_env = environment.build_process_env(LD_LIBRARY_PATH=sysconfig.get_config_var("LIBDIR"))
    process = WorkerProcess([binary, *options], process_env, environment.directory / "server.log")
    environment.workers.append(process)
    opener = build_opener(ProxyHandler({}))

    def post(number):
        url = f"http://{address}/{number}/{ACTIONS[number % 3]}"
        with opener.open(url, b"", timeout=30) as response:
            return response.read()

    def is_serving():
        with suppress(OSError):
            return post(2)

    wait_until(is_serving, 60, lambda: process.log[:5000])
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(post, range(90)))
    wait_until(lambda: get_outbox_backlog(environment.app_state).entry_count == 0)
    ManualWorker(environment).perform_due()
    numbers = [key for key in environment.get_event_keys() if key != "import"]
    assert sorted(numbers) == [n for n in range(90) if ACTIONS[n % 3] != "rollback"]
