from sqlalchemy import select

from shop.extensions import db, kit
from shop.jobs.application_job import SolidJob
from shop.jobs.payment_jobs import CancelOrderJob
from shop.models import Order


class ReconcileOrdersJob(SolidJob):
    """Cancels each order whose workflow was stopped before it had added its compensation."""

    def perform(self) -> None:
        for order in db.session.scalars(select(Order).filter_by(state="pending")).all():
            workflow = kit.find(order.workflow_id)  # None once it has ended and been pruned.
            if workflow is None or workflow.state in ("cancelled", "discarded"):
                CancelOrderJob.perform_later(order)
