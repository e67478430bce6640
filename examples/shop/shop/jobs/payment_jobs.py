from jobkit import limits_concurrency, retry_on
from shop import gateway
from shop.extensions import db
from shop.jobs.application_job import SolidJob
from shop.mailers.order_mailer import OrderMailer
from shop.models import Order


@retry_on(gateway.GatewayTimeout, wait=lambda attempt_count: 2**attempt_count / 2, attempts=8)
@limits_concurrency(to=1, key=lambda order: order.customer_id, group="payments")
class PaymentJob(SolidJob):
    """One gateway call at a time for each customer, so a refund never overlaps its charge."""

    queue_as = "payments"
    timeout = 30
    transactional = True  # The order's state and its mail commit with the job's completion.


class ChargeJob(PaymentJob):
    """Returns whether the card was accepted."""

    def perform(self, order: Order, card: str) -> bool:
        try:
            order.receipt = gateway.charge(card, order.total, idempotency_key=order.token)
        except gateway.CardDeclined:
            order.state = "declined"
            return False
        order.state = "paid"
        OrderMailer.confirmation(order).deliver_later()
        return True


class CancelOrderJob(PaymentJob):
    """The compensation of an unfulfilled order. Refunds its charge, if the gateway has one."""

    def perform(self, order: Order) -> None:
        db.session.refresh(order, with_for_update=True)  # The owner may be marking it shipped.
        if order.state not in ("shipped", "refunded", "cancelled"):
            order.state = "refunded" if gateway.refund(order.token) else "cancelled"
            OrderMailer.cancellation(order).deliver_later()
