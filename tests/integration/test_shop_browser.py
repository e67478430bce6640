"""Each form of the example shop is submitted twice from a real browser, over a slow connection."""

import threading
from io import BytesIO
from unittest.mock import Mock

import pytest
from playwright.sync_api import expect, sync_playwright
from sqlalchemy import func, select
from werkzeug import Request, Response
from werkzeug.serving import make_server

from demo.process import SHOP_DIRECTORY
from shop import create_app
from shop.extensions import db, kit
from shop.models import Order, Transfer, Upload
from shop.seeds import seed_database
from tests.support.service import find_binary
from tests.support.waiting import wait_until

TIMEOUT = 60
expect.set_options(timeout=TIMEOUT * 1000)


class LatencyMiddleware:
    """While `is_enabled`, delays a POST until a second one arrives, then runs both concurrently."""

    def __init__(self, wsgi_app):
        self.is_enabled = False
        self.first_post_delayed = threading.Event()
        self.status_codes = []
        self._wsgi_app = wsgi_app
        self._barrier = threading.Barrier(2, timeout=TIMEOUT)

    def __call__(self, environ, start_response):
        if not (self.is_enabled and environ["REQUEST_METHOD"] == "POST"):
            return self._wsgi_app(environ, start_response)
        request = Request(environ)
        environ["wsgi.input"] = BytesIO(request.get_data())  # The browser aborts the first POST.
        self.first_post_delayed.set()
        self._barrier.wait()
        response = Response.from_app(self._wsgi_app, environ, buffered=True)
        self.status_codes.append(response.status_code)
        return response(environ, start_response)


@pytest.fixture(scope="module")
def browser():
    chromium = find_binary("chromium", package="chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(params=["sqlite", "postgresql"])
def app(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_INSTANCE_PATH", str(tmp_path))
    config = {"TESTING": True, "JOBKIT_QUEUE_ADAPTER": "solid", "SERVER_NAME": None}
    if request.param == "postgresql":
        config["SQLALCHEMY_DATABASE_URI"] = request.getfixturevalue("postgresql").create_database()
    app = create_app(config | {"SECRET_KEY": "test", "ADMIN_PASSWORD": "oolong"})
    app.wsgi_app = LatencyMiddleware(app.wsgi_app)
    with app.app_context():
        seed_database()
        yield app
        db.session.remove()
        kit.close()
        db.engine.dispose()


@pytest.fixture
def page(browser, app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    with browser.new_context(base_url=f"http://127.0.0.1:{server.port}") as context:
        yield context.new_page()
    server.shutdown()


@pytest.fixture
def admin_page(page):
    page.request.post("/admin/login", form={"password": "oolong"})
    page.goto("/admin/")
    return page


@pytest.fixture
def submit_twice(app, page):
    def click_twice(button_name):
        button = page.get_by_role("button", name=button_name, exact=True)
        button.scroll_into_view_if_needed()
        box = button.bounding_box()
        center = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        latency = app.wsgi_app
        latency.is_enabled = True
        with page.expect_event("load"):
            page.mouse.click(*center)
            assert latency.first_post_delayed.wait(TIMEOUT)
            page.mouse.click(*center)
        wait_until(lambda: len(latency.status_codes) == 2)
        assert latency.status_codes == [303, 303]

    return click_twice


def count_rows(model):
    return db.session.scalar(select(func.count()).select_from(model))


def count_jobs(class_name):
    return len(kit.query(job_class=class_name))


def fill_checkout_form(page):
    page.goto("/products/SEN-100")
    page.get_by_label("Name").fill("Zoë")
    page.get_by_label("Email").fill("zoe@example.com")


def test_checkout_creates_one_order(page, submit_twice):
    fill_checkout_form(page)

    submit_twice("Place the order")

    expect(page.locator("h1")).to_have_text("Order 1")
    assert (count_rows(Order), count_jobs("FulfilmentWorkflow")) == (1, 1)


@pytest.fixture
def sent_events(monkeypatch):
    monkeypatch.setattr(kit, "send_event", spy := Mock(wraps=kit.send_event))
    return spy.call_args_list


def place_order_in_state(page, state):
    fill_checkout_form(page)
    page.get_by_role("button", name="Place the order").click()
    expect(page.locator("h1")).to_have_text("Order 1")
    db.session.get(Order, 1).state = state
    db.session.commit()
    expect(page.locator(".badge")).to_have_text(state.capitalize())


def test_payment_retry_sends_one_event(page, submit_twice, sent_events):
    place_order_in_state(page, "declined")

    submit_twice("Try again")

    expect(page.locator(".badge")).to_have_text("Pending")
    assert len(sent_events) == 1


@pytest.mark.parametrize("outcome", ["shipped", "lost"])
def test_shipping_outcome_sends_one_event(admin_page, submit_twice, sent_events, outcome):
    place_order_in_state(admin_page, "paid")
    admin_page.goto("/admin/")
    admin_page.get_by_role("button", name=outcome).click()

    submit_twice(f"Yes, {outcome}")

    expect(admin_page.get_by_role("status")).to_have_text(f"Order 1 is marked {outcome}.")
    assert len(sent_events) == 1


def test_transfer_is_created_once(admin_page, submit_twice):
    admin_page.locator("[name=sender]").select_option(label="Ada (a@example.com)")
    admin_page.locator("[name=recipient]").select_option(label="Dana (d@example.com)")
    admin_page.get_by_label("Dollars").fill("5")

    submit_twice("Move")

    expect(admin_page.get_by_role("status")).to_have_text("A transfer of $5.00 is queued.")
    assert (count_rows(Transfer), count_jobs("TransferCreditJob")) == (1, 1)


def test_import_starts_once(admin_page, submit_twice):
    admin_page.get_by_label("A CSV file").set_input_files(SHOP_DIRECTORY / "products.csv")

    submit_twice("Import")

    expect(admin_page.locator("h1")).to_have_text("products.csv")
    assert (count_rows(Upload), count_jobs("ImportProductsJob")) == (1, 1)


def test_publish_is_confirmed_and_announces_once(admin_page, submit_twice):
    admin_page.get_by_role("button", name="Publish").click()
    assert count_jobs("AnnounceJob") == 0

    submit_twice("Yes, publish")

    expect(admin_page.get_by_role("status")).to_contain_text("Jasmine Pearls is on sale")
    assert count_jobs("AnnounceJob") == 1


def test_delete_is_confirmed_and_runs_once(admin_page, submit_twice):
    admin_page.get_by_role("button", name="Delete").first.click()
    assert count_jobs("ReindexJob") == 0

    submit_twice("Yes, delete")

    expect(admin_page.get_by_role("status")).to_have_text("Jasmine Pearls is deleted.")
    assert count_jobs("ReindexJob") == 1


def test_login_is_idempotent(page, submit_twice):
    page.goto("/admin/")
    page.get_by_label("Admin password").fill("oolong")

    submit_twice("Log in")

    expect(page.locator("h1")).to_have_text("Admin")


def test_logout_is_idempotent(admin_page, submit_twice):
    submit_twice("Log out")

    admin_page.goto("/admin/")
    expect(admin_page.locator("h1")).to_have_text("Log in")
