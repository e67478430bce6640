"""Dashboard authorization, cross-site request checks and proxy support."""

import re
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest
from flask import redirect
from flask_wtf import CSRFProtect
from werkzeug.middleware.proxy_fix import ProxyFix

from jobkit import ConfigurationError
from jobkit.admin.status import read_status
from jobkit.dashboard import basic_auth, dashboard
from tests.sample import kit
from tests.sample.jobs.basic import EventJob
from tests.support.admin import PREFIX, get_page, insert_history_rows, mount_dashboard
from tests.support.environment import JOBKIT, ROOT

PAUSE = f"{PREFIX}/queues/pause?queue=default"


def list_routes(environment, job_id):
    """Return each method and URL in the URL map, with valid parameters."""
    urls = environment.app.url_map.bind("localhost")
    parameters = {"job_id": job_id, "id": job_id, "q": job_id, "verb": "retry", "name": "base.css"}
    parameters |= {"state": "failed", "queue": "default", "key": "nightly"}
    rules = [rule for rule in environment.app.url_map.iter_rules() if rule.endpoint != "static"]
    assert len(rules) > 15
    return [
        (method, urls.build(rule.endpoint, parameters)) for rule in rules for method in rule.methods
    ]


@pytest.fixture
def failed_job(environment):
    """A failed job's id. Teardown asserts that no job or queue was modified."""
    [job_id] = insert_history_rows(environment, 1)
    kit.schedule("nightly", EventJob(), "every day at 4am")
    yield job_id
    assert [job.state for job in kit.query()] == ["failed"]
    assert not is_paused(environment)


def is_paused(environment):
    return any(queue.paused for queue in read_status(environment.app_state).queues)


@pytest.mark.parametrize("authorize_result", [False, None, 1, "yes", ("", 200), lambda: True])
def test_every_route_is_forbidden_unless_authorize_returns_true(
    environment, failed_job, authorize_result
):
    client = mount_dashboard(environment, lambda: authorize_result)

    for method, url in list_routes(environment, failed_job):
        assert client.open(url, method=method).status_code == 403, (method, url)


def test_redirect_from_authorize_is_sent_and_no_page_is_shown(environment, failed_job):
    client = mount_dashboard(environment, lambda: redirect("/login"))

    for method, url in list_routes(environment, failed_job):
        response = client.open(url, method=method)
        assert (response.status_code, response.location) == (302, "/login")
        assert failed_job not in response.text


def test_nothing_changes_without_a_post(environment, failed_job):
    client = mount_dashboard(environment)

    status_codes = {client.get(url).status_code for _, url in list_routes(environment, failed_job)}

    assert status_codes == {200, 302, 404, 405}


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://localhost"},
        {"Origin": "http://localhost.example"},
        {"Origin": "http://localhost:8080"},
        {"Origin": "null"},
    ],
)
def test_every_action_rejects_cross_site_requests(environment, failed_job, headers):
    client = mount_dashboard(environment)

    action_urls = [url for method, url in list_routes(environment, failed_job) if method == "POST"]

    assert [client.post(url, headers=headers).status_code for url in action_urls] == [403] * 7


@pytest.mark.parametrize(
    "headers", [{"Sec-Fetch-Site": "same-origin"}, {"Origin": "http://localhost"}, {}]
)
def test_same_origin_or_non_browser_action_is_accepted(environment, headers):
    assert mount_dashboard(environment).post(PAUSE, headers=headers).status_code == 303
    assert is_paused(environment)


@pytest.mark.parametrize("back", ["//other.example", "https://other.example", "../x", "\\x", "a\n"])
def test_action_redirects_only_within_dashboard(environment, back):
    response = mount_dashboard(environment).post(PAUSE, data={"back": back})

    assert response.location == f"{PREFIX}/?notice=paused&n=0"


def test_authorize_is_required():
    with pytest.raises(TypeError, match="authorize"):
        dashboard()
    with pytest.raises(TypeError, match="takes a function"):
        dashboard(authorize=True)


def test_basic_auth_accepts_only_matching_credentials(environment):
    client = mount_dashboard(environment, basic_auth("ops", "pässword"))

    for auth in (None, ("ops", ""), ("ops", "password"), ("op", "spässword")):
        response = client.get(f"{PREFIX}/", auth=auth)
        assert (response.status_code, response.www_authenticate.type) == (401, "basic")
    assert client.get(f"{PREFIX}/", headers={"Authorization": "Bearer x"}).status_code == 401
    assert client.get(f"{PREFIX}/", auth=("ops", "pässword")).status_code == 200


@pytest.mark.parametrize("password", ["", None])
def test_basic_auth_rejects_an_unset_password(password):
    with pytest.raises(ConfigurationError, match="neither empty"):
        basic_auth("ops", password)


def test_actions_work_with_app_wide_csrf_protection(environment):
    client = mount_dashboard(environment)
    environment.app.secret_key = "only for this test"
    CSRFProtect(environment.app)
    kit.pause("default")

    [token] = re.findall(r'name="csrf_token" value="(.*?)"', get_page(client, "queues"))
    client.post(f"{PREFIX}/queues/resume?queue=default", data={"csrf_token": token})

    assert not is_paused(environment)


def test_urls_keep_forwarded_prefix_behind_proxy(environment):
    client = mount_dashboard(environment)
    environment.app.wsgi_app = ProxyFix(environment.app.wsgi_app, x_host=1, x_prefix=1)
    proxy_headers = {"X-Forwarded-Prefix": "/outer", "X-Forwarded-Host": "shop.example"}
    kit.pause("default")

    page = client.get(f"{PREFIX}/queues", headers=proxy_headers).text
    [back] = re.findall(r'name="back" value="(.*?)"', page)
    response = client.post(
        PAUSE, data={"back": back}, headers=proxy_headers | {"Origin": "https://shop.example"}
    )

    urls = re.findall(r'(?:href|src|action)="([^#].*?)"', page)
    assert {url.startswith(f"/outer{PREFIX}/") for url in urls} == {True}
    assert response.location.startswith(f"/outer{PREFIX}/queues?")


def test_dashboard_command_requires_its_token_and_a_loopback_host_header(environment):
    def send_request(path, host="127.0.0.1", method="GET", **headers):
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request(method, path, headers={"Host": f"{host}:{port}", **headers})
            return connection.getresponse()

    cli_args = [*JOBKIT, "dashboard", "--port", "0"]
    with subprocess.Popen(
        cli_args, cwd=ROOT, env=environment.build_process_env(), stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:(\d+)(/\?token=.{40,})", server.stdout.readline())
            port, path = int(url[1]), url[2]
            cookie = send_request(path).headers["Set-Cookie"]
            accepted = [send_request(path, host) for host in ("127.0.0.1", "localhost", "[::1]")]
            accepted.append(send_request("/jobs", Cookie=cookie.partition(";")[0]))
            rejected = [send_request(path, host) for host in ("shop.example", "localhost.example")]
            rejected += map(send_request, ["/", "/assets/base.css", path[:-1], "/?token=%C3%A9"])
            rejected.append(send_request("/queues/pause?queue=default", method="POST"))
        finally:
            server.terminate()

    assert "HttpOnly" in cookie
    assert [response.status for response in accepted] == [200] * 4
    assert [response.status for response in rejected] == [403] * 7
    assert not is_paused(environment)
