from sqlalchemy import update

from jobkit import limits_concurrency
from shop.extensions import db
from shop.jobs.application_job import SolidJob
from shop.models import Customer, Transfer


@limits_concurrency(to=1)  # Two transfers in opposite directions could deadlock.
class TransferCreditJob(SolidJob):
    """Commits together with its own completion, so no crash can move the credit twice."""

    transactional = True

    def perform(self, transfer: Transfer) -> None:
        debited = db.session.scalar(
            update(Customer)
            .where(Customer.id == transfer.sender_id, Customer.credit >= transfer.amount)
            .values(credit=Customer.credit - transfer.amount)
            .returning(Customer.id)
        )
        if debited:
            transfer.recipient.credit = Customer.credit + transfer.amount
        transfer.state = "moved" if debited else "rejected"
