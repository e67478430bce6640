"""The dashboard in a real browser, with a real worker."""

import os
import re
import signal
import threading

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from jobkit import perform_all_later
from tests.sample import Account, db, kit
from tests.sample.jobs.admin import (
    ProgressBarrierJob,
    RecoverableJob,
    ShippingWorkflow,
    SlowRetryJob,
)
from tests.sample.jobs.basic import EventJob, FailingJob
from tests.support.admin import (
    PREFIX,
    insert_history_rows,
    mount_dashboard,
    run_command,
    run_due_jobs,
    run_json_command,
)
from tests.support.service import find_binary
from tests.support.waiting import wait_until

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = find_binary("chromium", package="chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def base_url(environment):
    mount_dashboard(environment)
    server = make_server("127.0.0.1", 0, environment.app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    yield f"http://127.0.0.1:{server.port}{PREFIX}/"
    server.shutdown()


@pytest.fixture
def page(browser, base_url):
    """Any script error or violation of the Content-Security-Policy fails the test."""
    browser_errors = []
    with browser.new_context(base_url=base_url) as context:
        page = context.new_page()
        page.on("pageerror", browser_errors.append)
        page.on("console", lambda message: browser_errors.append(message.text))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert browser_errors == []


def test_failed_job_is_inspected_and_retried_until_finished(environment, page):
    RecoverableJob.perform_later(7)
    run_due_jobs(environment)
    environment.release_barrier("recovered")

    page.goto("./")
    page.get_by_role("link", name="Failures 1").click()
    page.get_by_role("link", name="RecoverableJob").click()
    expect(page.locator("pre")).to_contain_text('raise ConnectionError("The gateway is down")')
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("status")).to_have_text("Retried 1 job.")
    expect(page.locator("h1")).to_have_text("RecoverableJob ready")
    environment.start_worker()

    expect(page.locator("h1")).to_have_text("RecoverableJob finished")


def test_queue_is_paused_and_a_running_job_is_cancelled(environment, page):
    running = ProgressBarrierJob.perform_later()
    environment.start_worker()
    environment.wait_for_event("start")

    page.goto("queues")
    page.get_by_role("button", name="Pause default").click()
    expect(page.get_by_role("row", name="default")).to_contain_text("paused")
    held = EventJob.perform_later()
    page.get_by_role("link", name="Workers", exact=True).click()
    expect(page.get_by_role("row", name="ProgressBarrierJob")).to_contain_text("3 of 10")
    page.get_by_role("link", name="ProgressBarrierJob").click()
    page.get_by_role("button", name="Cancel").click()

    expect(page.locator("h1")).to_have_text("ProgressBarrierJob cancelled")
    assert [kit.find(job.job_id).state for job in (running, held)] == ["cancelled", "ready"]


def test_keyboard_navigates_and_selects_jobs(environment, page):
    oldest, _, newest = (
        insert_history_rows(environment, 1, finished_at=at)[0] for at in (1.0, 2.0, 3.0)
    )

    page.goto("./")
    with page.expect_navigation():
        page.keyboard.type("gj")
    expect(page.get_by_role("button", name="Retry selected")).to_be_disabled()
    page.keyboard.type("jxjjx")
    with page.expect_navigation():
        page.get_by_role("button", name="Retry selected").press("Enter")
    assert {job.job_id for job in kit.query(state="ready")} == {oldest, newest}
    page.keyboard.type(f"/{oldest}\n")

    expect(page).to_have_url(re.compile(f"/jobs/{oldest}$"))


def test_search_answers_what_happened_to_a_record(environment, page):
    db.session.add(account := Account(id=7))
    db.session.commit()
    SlowRetryJob.perform_later(account)
    run_due_jobs(environment)

    page.goto("./")
    page.get_by_role("searchbox").fill("Account:7")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="SlowRetryJob")).to_contain_text("scheduled")
    page.get_by_role("link", name="SlowRetryJob").click()

    expect(page.locator("pre")).to_contain_text("The gateway rejected")


def test_slowest_class_is_two_clicks_away(environment, page):
    now = environment.app_state.now()
    for name, seconds in (("a.QuickJob", 1), ("z.SlowJob", 45)):
        times = {"started_at": now - seconds, "finished_at": now}
        insert_history_rows(environment, 3, "finished", job_class=name, **times)

    page.goto("./")
    page.get_by_role("link", name="Classes").click()
    page.locator("[data-row]").first.click()

    expect(page.locator("h1")).to_have_text("SlowJob")
    expect(page.locator("figcaption").first).to_contain_text("p95 45 s")


def test_waiting_retries_run_now_in_three_clicks_and_once(environment, page):
    perform_all_later(SlowRetryJob(number) for number in range(200))
    run_due_jobs(environment)

    page.goto("./")
    page.get_by_role("link", name="Retrying 200").click()
    page.get_by_role("link", name="Run all now").click()
    page.get_by_role("button", name="Run 200 jobs now").dblclick()

    expect(page.get_by_role("status")).to_have_text("Made 200 jobs due now.")
    assert kit.counts()["ready"] == 200


def test_killed_worker_is_reported(environment, page):
    ProgressBarrierJob.perform_later()
    environment.start_worker("--processes=1")
    pid = environment.wait_for_event("start").pid
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: run_json_command(environment, "status")["lost_workers"])

    page.goto("./")
    expect(page.get_by_text("Lost the worker")).to_contain_text(f":{pid} ")
    page.get_by_role("link", name="Workers", exact=True).click()

    expect(page.get_by_role("row", name="SIGKILL")).to_contain_text(str(pid))
    assert "with 1 claimed job: it died with SIGKILL" in run_command(environment, "status")


def test_workflow_is_advanced_and_retried_from_its_page(environment, page):
    workflow = ShippingWorkflow.perform_later()
    environment.start_worker()
    page.goto(f"jobs/{workflow.job_id}")

    page.get_by_label("Payload as JSON").fill('"1Z999"')
    page.get_by_role("button", name="Send shipped").click()
    page.get_by_role("button", name="Skip the sleep").click()
    expect(page.locator(".timeline li").last).to_contain_text("The gateway is down")
    environment.release_barrier("recovered")
    page.get_by_role("button", name="Retry from the failure").click()
    expect(page.locator("h1")).to_have_text("ShippingWorkflow finished")
    page.get_by_role("link", name="PriceJob", exact=True).click()
    page.get_by_role("link", name="Parent workflow").click()

    expect(page.locator("main")).to_contain_text("['1Z999', 90]")


def test_overview_refreshes_itself(page):
    page.clock.install()
    page.goto("./")
    EventJob.perform_later()

    page.clock.fast_forward(5000)

    expect(page.get_by_role("link", name="Ready 1")).to_be_visible()


def test_no_page_overflows_mobile_viewport(environment, page):
    long_name = "w" * 100
    job = FailingJob.set(queue=long_name).perform_later(long_name * 9)
    run_due_jobs(environment)
    kit.batch([EventJob.set(queue=long_name).build()])
    kit.schedule(long_name, EventJob(), "every day at 4am", description=long_name)
    page.set_viewport_size({"width": 360, "height": 700})
    workflow = ShippingWorkflow.perform_later()
    run_due_jobs(environment)
    paths = [f"jobs/{workflow.job_id}", f"children/{workflow.job_id}?position=1", "classes"]
    paths += [f"search?q={long_name * 9}", f"class?name={kit.find(job.job_id).job_class}"]
    paths += ["./", "failures", "queues", "workers", "schedules", "batches", "jobs?state=failed"]

    for path in (*paths, f"jobs/{job.job_id}", f"matching/cancel?state=ready&queue={long_name}"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
