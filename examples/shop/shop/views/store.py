"""Customer views."""

import re

from flask import Blueprint, abort, render_template, request, url_for
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from shop import gateway, money, search
from shop.extensions import db, kit
from shop.jobs.fulfilment_workflow import CARD_ENTERED, FulfilmentWorkflow
from shop.models import NAME_LENGTH, Customer, Order, Product
from shop.views.forms import Redirect, submit_once

blueprint = Blueprint("store", __name__)

QUANTITIES = [str(number) for number in range(1, 11)]
_EMAIL = re.compile(r"(?=.{,254}$)[\w+'-]+(\.[\w+'-]+)*@[\w-]{1,63}(\.[\w-]{1,63})+", re.ASCII)


@blueprint.context_processor
def get_form_options() -> dict[str, object]:
    return {"cards": gateway.CARDS, "quantities": QUANTITIES}


@blueprint.get("/")
def list_products() -> str:
    query = request.args.get("q", "")
    return render_template("index.html", products=search.find_products_on_sale(query), query=query)


@blueprint.get("/products/<path:sku>")
def show_product(sku: str) -> str:
    return render_template("product.html", product=_get_product_on_sale(sku))


@blueprint.post("/products/<path:sku>")
@submit_once
def place_order(sku: str) -> Redirect | tuple[str, int]:
    product = _get_product_on_sale(sku)
    if request.form.get("price", type=int) != product.price:
        price = money.format_dollars(product.price)
        message = f"The price has changed to {price} a tin. Nothing was ordered yet."
        return render_template("product.html", product=product, error_message=message), 409
    name, email = " ".join(request.form["name"].split()), request.form["email"].strip().lower()
    if not (0 < len(name) <= NAME_LENGTH and _EMAIL.fullmatch(email)):
        message = "Please give your name and an email address such as ada@example.com."
        return render_template("product.html", product=product, error_message=message), 422
    if request.form["quantity"] not in QUANTITIES:
        abort(400)
    card, quantity = _get_card(), int(request.form["quantity"])

    order = Order(
        customer=_get_or_create_customer(name, email),
        sku=product.sku,
        product_name=product.name,
        quantity=quantity,
        total=product.price * quantity,
    )
    db.session.add(order)
    order.workflow_id = FulfilmentWorkflow.perform_later(order, card).job_id
    return Redirect(url_for(".show_order", token=order.token))


@blueprint.get("/orders/<token>")
def show_order(token: str) -> str:
    return render_template("order.html", order=db.one_or_404(select(Order).filter_by(token=token)))


@blueprint.post("/orders/<token>")
@submit_once
def retry_payment(token: str) -> Redirect:
    order = db.one_or_404(select(Order).filter_by(token=token).with_for_update())
    if order.is_payable:
        order.state = "pending"
        kit.send_event(order.workflow_id, CARD_ENTERED, _get_card())
    return Redirect(url_for(".show_order", token=token))


def _get_product_on_sale(sku: str) -> Product:
    product: Product = db.one_or_404(
        select(Product).filter_by(sku=sku, state="on_sale"), description="This tea is not on sale."
    )
    return product


def _get_card() -> str:
    return request.form["card"] if request.form["card"] in gateway.CARDS else abort(400)


def _get_or_create_customer(name: str, email: str) -> Customer:
    """Insert first, because a prior SELECT would race with a concurrent checkout."""
    try:
        with db.session.begin_nested():
            db.session.add(customer := Customer(name=name, email=email))
    except IntegrityError:
        return db.session.scalars(select(Customer).filter_by(email=email)).one()
    return customer
