import html
import re
from datetime import timedelta

import pytest

from shop.extensions import db, kit
from shop.jobs.announce_job import AnnounceJob
from shop.jobs.clean_soft_deletes_job import CleanSoftDeletesJob
from shop.jobs.reindex_job import ReindexJob
from shop.mailers.news_mailer import NewsDeliveryJob
from shop.models import Customer, Product, Transfer

DRAFT_PRODUCT_ID = 7
TRANSFER_FORM = {"sender": "a@example.com", "recipient": "b@example.com", "amount": "5"}


@pytest.mark.parametrize("page", ["/admin/", "/admin/jobs/"])
def test_admin_pages_and_dashboard_require_login(client, page):
    assert client.post("/admin/login", data={"password": "wrong"}).status_code == 403
    assert client.get(page).location == "/admin/login"

    client.post("/admin/login", data={"password": "oolong"})
    assert client.get(page).status_code == 200

    client.post("/admin/logout")
    assert client.get(page).location == "/admin/login"


def test_login_fails_without_configured_password(app, client):
    del app.config["ADMIN_PASSWORD"]
    assert client.post("/admin/login", data={"password": ""}).status_code == 403


def test_new_product_is_announced_once_per_customer(admin, job_queue):
    for _click in range(2):
        admin.post(f"/admin/products/{DRAFT_PRODUCT_ID}/publish")

    job_queue.drain()

    *announcements, report = job_queue.outbox
    assert len({str(message["To"]) for message in announcements}) == len(announcements) == 6
    assert report["To"] == "owner@example.com"
    assert report.get_content() == "6 of 6 customers were mailed.\n"


def test_report_counts_failed_deliveries(admin, job_queue):
    db.session.get(Customer, 1).email = "not an address"
    db.session.commit()
    job_queue.raise_errors = False

    admin.post(f"/admin/products/{DRAFT_PRODUCT_ID}/publish")
    job_queue.drain()

    assert job_queue.outbox[-1].get_content() == "5 of 6 customers were mailed.\n"


def test_report_omits_discarded_deliveries(admin, job_queue):
    admin.post(f"/admin/products/{DRAFT_PRODUCT_ID}/publish")
    job_queue.perform_enqueued(only=AnnounceJob)

    kit.discard(job_queue.assert_enqueued(NewsDeliveryJob)[0].job_id)
    job_queue.drain()

    assert job_queue.outbox[-1].get_content() == "5 of 6 customers were mailed.\n"


def test_deleting_product_stops_its_announcement(admin, job_queue):
    admin.post(f"/admin/products/{DRAFT_PRODUCT_ID}/publish")
    job_queue.perform_enqueued(only=AnnounceJob)
    job_queue.perform_enqueued(only=NewsDeliveryJob)  # The rate limit admits five.

    admin.post(f"/admin/products/{DRAFT_PRODUCT_ID}/delete")
    job_queue.drain()

    *announcements, report = job_queue.outbox
    assert len(announcements) == 5
    assert report.get_content() == "5 of 6 customers were mailed.\n"


def test_every_draft_is_reachable_by_page_and_by_filter(admin):
    skus = {f"T-{index}" for index in range(20)}
    db.session.add_all(Product(sku=sku, name="Tea", price=100) for sku in skus)
    db.session.commit()

    pages = [admin.get("/admin/?q=t-").text]
    while link := re.search(r'href="([^"]+)#drafts">Next', pages[-1]):
        pages.append(admin.get("/admin/" + html.unescape(link[1])).text)

    assert len(pages) == 3
    assert set(re.findall(r"<small>(T-\d+)", "".join(pages))) == skus
    assert "JAS-100" not in "".join(pages)


@pytest.mark.parametrize(
    ("path", "status_code"),
    [
        (f"/admin/imports/{10**30}", 404),
        (f"/admin/?orders={10**30}&drafts=-1&uploads=x", 200),
        ("/admin/?q=%00", 400),
        ("/products/%00", 400),
    ],
)
def test_out_of_range_parameter_never_reaches_database(admin, path, status_code):
    response = admin.get(path)
    assert response.status_code == status_code
    assert "Leaf &amp; Kettle" in response.text


def test_reindex_is_debounced(admin, job_queue):
    admin.post("/admin/products/1/delete")
    job_queue.travel(timedelta(seconds=1.5))
    admin.post(f"/admin/products/{DRAFT_PRODUCT_ID}/publish")
    job_queue.travel(timedelta(seconds=1))
    job_queue.assert_not_performed(ReindexJob)

    job_queue.travel(timedelta(minutes=1))

    job_queue.assert_performed(ReindexJob, times=1)
    results_page = admin.get("/?q=GREE+tea").text
    assert "/products/JAS-100" in results_page
    assert "/products/SEN-100" not in results_page
    assert "/products/GOL-100" not in results_page


def test_deleted_product_is_purged_after_thirty_days(admin, job_queue):
    admin.post("/admin/products/1/delete")

    job_queue.travel(timedelta(days=29))
    assert db.session.get(Product, 1)
    job_queue.travel(timedelta(days=2))

    assert db.session.get(Product, 1) is None
    assert db.session.get(Product, 2)
    runs = job_queue.assert_performed(CleanSoftDeletesJob, times=31)
    assert {run.scheduled_at.hour for run in runs} == {4}


def test_transfer_requires_sufficient_credit(admin, job_queue):
    for _ in range(2):
        admin.post("/admin/transfers", data=TRANSFER_FORM | {"amount": "15"})

    job_queue.perform_enqueued()

    assert [db.session.get(Transfer, key).state for key in (1, 2)] == ["moved", "rejected"]
    assert [db.session.get(Customer, key).credit for key in (1, 2)] == [1000, 4000]


@pytest.mark.parametrize(
    "invalid_fields", [{"amount": "-5"}, {"amount": "0"}, {"recipient": "a@example.com"}]
)
def test_invalid_transfer_is_rejected(admin, job_queue, invalid_fields):
    form = TRANSFER_FORM | invalid_fields
    assert 'class="error"' in admin.post("/admin/transfers", data=form, follow_redirects=True).text
    job_queue.assert_not_enqueued()
