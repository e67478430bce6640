from datetime import timedelta
from unittest.mock import Mock

import pytest
from sqlalchemy import select

from shop import carrier, gateway
from shop.extensions import db, kit
from shop.jobs.fulfilment_workflow import FulfilmentWorkflow
from shop.jobs.payment_jobs import ChargeJob
from shop.models import Order, Product

MINUTE = timedelta(minutes=1)
FORM = {"name": "Zoë", "email": "zoe@example.com", "price": "1250", "quantity": "2", "card": "good"}


@pytest.fixture(autouse=True)
def force_replay(job_queue):
    job_queue.replay_after_each_step()


def check_out(client, **overrides):
    response = client.post("/products/SEN-100", data=FORM | overrides)
    token = response.location.removeprefix("/orders/")
    return db.session.scalars(select(Order).filter_by(token=token)).one()


def get_subjects(job_queue):
    return [message["Subject"] for message in job_queue.outbox]


def test_order_is_charged_and_confirmed(client, job_queue):
    order = check_out(client)
    job_queue.assert_enqueued(FulfilmentWorkflow, args=(order, "good"), times=1)
    assert "Pending" in client.get(f"/orders/{order.token}").text

    job_queue.travel(MINUTE)

    page = client.get(f"/orders/{order.token}").text
    assert "Paid" in page
    assert "TEA-000001" in page
    [message] = job_queue.outbox
    assert message["To"] == "Zoë <zoe@example.com>"
    for kind in ("plain", "html"):
        body = message.get_body([kind]).get_content()
        assert "$25.00" in body
        assert f"http://127.0.0.1:5000/orders/{order.token}" in body


def test_shipped_order_gets_follow_up_after_one_week(admin, job_queue):
    order = check_out(admin)
    job_queue.travel(MINUTE)

    admin.post("/admin/orders/1/shipped")
    admin.post("/admin/orders/1/lost")
    job_queue.travel(timedelta(days=7) - MINUTE)
    assert get_subjects(job_queue) == ["Order 1 is confirmed"]
    job_queue.travel(2 * MINUTE)

    assert get_subjects(job_queue) == ["Order 1 is confirmed", "How is your Sencha?"]
    assert (order.state, kit.find(order.workflow_id).state) == ("shipped", "finished")


def test_lost_order_is_refunded(admin, job_queue):
    order = check_out(admin)
    job_queue.travel(MINUTE)

    admin.post("/admin/orders/1/lost")
    job_queue.travel(MINUTE)

    assert order.state == "refunded"
    assert "We have refunded $25.00." in job_queue.outbox[-1].get_content()


def test_order_is_refunded_if_not_shipped_within_three_days(client, job_queue):
    order = check_out(client)

    job_queue.travel(timedelta(days=3) - MINUTE)
    assert order.state == "paid"
    job_queue.travel(2 * MINUTE)

    assert get_subjects(job_queue) == ["Order 1 is confirmed", "Order 1 is refunded"]


def test_cancelling_workflow_refunds_only_unshipped_order(admin, job_queue):
    orders = [check_out(admin), check_out(admin)]
    job_queue.travel(MINUTE)
    admin.post("/admin/orders/1/shipped")

    for order in orders:
        kit.cancel(order.workflow_id)
    job_queue.drain()

    assert [order.state for order in orders] == ["shipped", "refunded"]


@pytest.mark.parametrize("stop", [kit.cancel, kit.discard])
def test_order_is_cancelled_if_workflow_is_stopped_before_it_starts(client, job_queue, stop):
    order = check_out(client)

    stop(order.workflow_id)
    job_queue.travel(timedelta(hours=3))

    assert (order.state, get_subjects(job_queue)) == ("cancelled", ["Order 1 is cancelled"])


def test_gateway_timeout_is_retried_and_charges_once(client, job_queue):
    order = check_out(client, card="flaky")

    job_queue.travel(MINUTE)

    job_queue.assert_performed(ChargeJob, times=3)
    assert (order.state, order.receipt) == ("paid", "R-00001")


def test_charge_of_unknown_outcome_is_refunded(client, job_queue, monkeypatch):
    def charge_then_time_out(*args, charge=gateway.charge, **kwargs):
        charge(*args, **kwargs)
        raise gateway.GatewayTimeout

    monkeypatch.setattr(gateway, "charge", charge_then_time_out)
    job_queue.raise_errors = False
    order = check_out(client)

    job_queue.drain()

    job_queue.assert_performed(ChargeJob, times=8)
    assert (order.state, kit.find(order.workflow_id).state) == ("refunded", "failed")


def test_declined_order_gets_reminder_then_is_cancelled(client, job_queue):
    order = check_out(client, card="declined")

    job_queue.travel(timedelta(days=1) - MINUTE)
    job_queue.assert_performed(ChargeJob, times=1)
    assert (order.state, get_subjects(job_queue)) == ("declined", [])

    job_queue.travel(2 * MINUTE)
    assert get_subjects(job_queue) == ["Order 1 is not paid yet"]

    job_queue.travel(timedelta(days=6))
    assert order.state == "cancelled"
    assert "Nothing was charged." in job_queue.outbox[-1].get_content()


def test_payment_with_another_card_prevents_reminder(client, job_queue):
    order = check_out(client, card="declined")
    job_queue.travel(MINUTE)

    for _click in range(2):
        client.post(f"/orders/{order.token}", data={"card": "good"})
    job_queue.travel(timedelta(days=2))

    job_queue.assert_performed(ChargeJob, times=2)
    assert get_subjects(job_queue) == ["Order 1 is confirmed"]


def test_deleted_product_gets_no_reminder_and_no_payment(admin, job_queue):
    order = check_out(admin, card="declined")
    job_queue.travel(MINUTE)

    admin.post("/admin/products/1/delete")
    response = admin.post(f"/orders/{order.token}", data={"card": "good"}, follow_redirects=True)
    job_queue.travel(timedelta(days=2))

    assert "no longer on sale" in response.text
    assert (order.receipt, get_subjects(job_queue)) == (None, [])
    assert "This tea is not on sale" in admin.get("/products/SEN-100").text


def test_changed_price_is_confirmed_before_charge(client, job_queue):
    db.session.get(Product, 1).price = 4900
    db.session.commit()

    response = client.post("/products/SEN-100", data=FORM)

    assert response.status_code == 409
    assert "changed to $49.00" in response.text
    assert 'name="price" value="4900"' in response.text
    job_queue.assert_not_enqueued()
    assert check_out(client, price="4900").total == 9800


def test_resubmitted_form_is_new_order_only_if_edited(client):
    order = check_out(client, form_token="a")

    assert check_out(client, form_token="a") is order
    assert check_out(client, form_token="a", quantity="3") is not order
    assert check_out(client, form_token="b") is not order


def test_simultaneous_orders_are_booked_in_one_call(client, job_queue, monkeypatch):
    monkeypatch.setattr(carrier, "book_shipments", spy := Mock(wraps=carrier.book_shipments))
    orders = [check_out(client, email=f"{name}@example.com") for name in ("xia", "yan", "zoe")]

    job_queue.travel(MINUTE)

    spy.assert_called_once()
    assert [order.tracking_code for order in orders] == ["TEA-000001", "TEA-000002", "TEA-000003"]


def test_customers_take_turns(client, job_queue):
    orders = [
        check_out(client, email=f"{name}@example.com") for name in ("zoe", "zoe", "zoe", "yan")
    ]

    job_queue.perform_enqueued()

    started_orders = [run.args[0] for run in job_queue.assert_performed(FulfilmentWorkflow)]
    assert orders[-1] in started_orders[:2]


def test_charges_are_serialized_per_customer(client, job_queue):
    for email in ("zoe@example.com", "Zoe@example.com", "yan@example.com"):
        check_out(client, email=email)

    job_queue.perform_enqueued(only=FulfilmentWorkflow)
    charges = job_queue.assert_enqueued(ChargeJob)

    assert {charge.args[0].id: charge.status for charge in charges} == {
        1: "ready",
        2: "blocked",
        3: "ready",
    }


@pytest.mark.parametrize(
    "invalid_fields",
    [{"name": " "}, {"email": "zoe"}, {"email": "a@b.c, d@e.f"}, {"quantity": "0"}, {"card": "x"}],
)
def test_invalid_form_enqueues_nothing(client, job_queue, invalid_fields):
    assert client.post("/products/SEN-100", data=FORM | invalid_fields).status_code in (400, 422)
    job_queue.assert_not_enqueued()
