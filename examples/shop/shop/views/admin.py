"""Admin views."""

from datetime import UTC, datetime
from typing import Any

from flask import Blueprint, render_template, request, url_for
from flask_sqlalchemy.pagination import Pagination
from sqlalchemy import Select, select, update

from shop import money
from shop.extensions import db, kit
from shop.jobs.announce_job import AnnounceJob
from shop.jobs.fulfilment_workflow import SHIPPING_ENDED
from shop.jobs.import_products_job import ImportProductsJob
from shop.jobs.reindex_job import ReindexJob
from shop.jobs.transfer_credit_job import TransferCreditJob
from shop.models import Customer, Order, Product, Transfer, Upload
from shop.views.forms import Redirect, submit_once
from shop.views.login import require_admin

blueprint = Blueprint("admin", __name__)
blueprint.before_request(require_admin)

PAGE_SIZE = 8
_STOPPED_STATES = ("failed", "discarded", "cancelled")
_MAX_PAGE = 1_000_000
_ID = "int(max=2147483647)"  # PostgreSQL rejects a larger value for an INTEGER column.


@blueprint.get("/")
def show_overview() -> str:
    query = request.args.get("q", "").strip()
    products = select(Product).order_by(Product.id)
    matches = products.where(
        Product.name.icontains(query, autoescape=True)
        | Product.sku.icontains(query, autoescape=True)
    )
    return render_template(
        "admin/index.html",
        query=query,
        drafts=_paginate("drafts", matches.filter_by(state="draft")),
        on_sale=_paginate("on_sale", products.filter_by(state="on_sale")),
        uploads=_paginate("uploads", select(Upload).order_by(Upload.id.desc())),
        orders=_paginate("orders", select(Order).order_by(Order.id.desc())),
        # Before the balances, so that a transfer shown as moved is already in them.
        transfers=_paginate("transfers", select(Transfer).order_by(Transfer.id.desc())),
        customers=db.session.scalars(select(Customer).order_by(Customer.name)).all(),
    )


@blueprint.post(f"/products/<{_ID}:product_id>/publish")
@submit_once
def publish_product(product_id: int) -> Redirect:
    draft = update(Product).filter_by(id=product_id, state="draft")
    product = db.session.scalar(draft.values(state="on_sale").returning(Product))
    if product is None:
        return _redirect_to_overview("That product is no longer a draft.", "error")
    AnnounceJob.perform_later(product)
    ReindexJob.perform_later()
    return _redirect_to_overview(f"{product.name} is on sale, and its announcement is queued.")


@blueprint.post(f"/products/<{_ID}:product_id>/delete")
@submit_once
def delete_product(product_id: int) -> Redirect:
    product = db.get_or_404(Product, product_id)
    product.state, product.deleted_at = "deleted", datetime.now(UTC)
    ReindexJob.perform_later()
    return _redirect_to_overview(f"{product.name} is deleted.")


@blueprint.post(f"/orders/<{_ID}:order_id>/<any(shipped, lost):outcome>")
@submit_once
def end_shipping(order_id: int, outcome: str) -> Redirect:
    paid_order = update(Order).filter_by(id=order_id, state="paid")
    order = db.session.scalar(paid_order.values(state=outcome).returning(Order))
    if order is None:
        return _redirect_to_overview("That order is not waiting for shipping.", "error")
    kit.send_event(order.workflow_id, SHIPPING_ENDED, outcome)  # Commits with the order's state.
    return _redirect_to_overview(f"Order {order.id} is marked {outcome}.")


@blueprint.post("/transfers")
@submit_once
def transfer_credit() -> Redirect:
    sender, recipient = (
        db.one_or_404(select(Customer).filter_by(email=request.form[field]))
        for field in ("sender", "recipient")
    )
    if sender is recipient:
        return _redirect_to_overview("Choose two different customers.", "error")
    try:
        amount = money.parse_dollars(request.form["amount"])
    except ValueError as error:
        return _redirect_to_overview(str(error), "error")
    db.session.add(transfer := Transfer(sender=sender, recipient=recipient, amount=amount))
    TransferCreditJob.perform_later(transfer)
    return _redirect_to_overview(f"A transfer of {money.format_dollars(amount)} is queued.")


@blueprint.post("/imports")
@submit_once
def start_import() -> Redirect:
    file = request.files["file"]
    db.session.add(upload := Upload(filename=file.filename, content=file.read()))
    upload.job_id = ImportProductsJob.perform_later(upload).job_id
    return Redirect(url_for(".show_import", upload_id=upload.id))


@blueprint.get(f"/imports/<{_ID}:upload_id>")
def show_import(upload_id: int) -> str:
    upload = db.get_or_404(Upload, upload_id)
    state = get_import_state(upload)
    job = kit.find(upload.job_id or "")
    return render_template("admin/import.html", upload=upload, state=state, job=job)


@blueprint.app_template_global()
def get_import_state(upload: Upload) -> str:
    """Return `upload.state`, or "stopped" if its job ended without setting one."""
    if upload.state == "pending":
        job = kit.find(upload.job_id or "")
        db.session.refresh(upload)  # The job may have ended since `upload` was loaded.
        if upload.state == "pending" and (not job or job.state in _STOPPED_STATES):
            return "stopped"
    return upload.state


def _paginate(parameter: str, statement: Select[Any]) -> Pagination:
    page = min(request.args.get(parameter, 1, int), _MAX_PAGE)
    return db.paginate(statement, page=page, per_page=PAGE_SIZE, error_out=False)


def _redirect_to_overview(message: str, category: str = "notice") -> Redirect:
    return Redirect(url_for(".show_overview"), message, category)
