from email.message import EmailMessage

from jobkit.mailer import Mailer, email
from shop.models import Order


class OrderMailer(Mailer):
    """Mail about a customer's order."""

    @email
    def confirmation(self, order: Order) -> EmailMessage:
        return self._build_message(order, f"Order {order.id} is confirmed")

    @email
    def reminder(self, order: Order) -> EmailMessage | None:
        if not order.is_payable:
            return None
        return self._build_message(order, f"Order {order.id} is not paid yet")

    @email
    def cancellation(self, order: Order) -> EmailMessage:
        return self._build_message(order, f"Order {order.id} is {order.state}")

    @email
    def follow_up(self, order: Order) -> EmailMessage:
        return self._build_message(order, f"How is your {order.product_name}?")

    def _build_message(self, order: Order, subject: str) -> EmailMessage:
        return self.mail(to=order.customer.address, subject=subject, order=order)
