from datetime import timedelta

from jobkit import Event, Workflow, discard_on, fair_share
from shop.jobs.application_job import SolidJob
from shop.jobs.book_shipment_job import BookShipmentJob
from shop.jobs.payment_jobs import CancelOrderJob, ChargeJob
from shop.mailers.order_mailer import OrderMailer
from shop.models import Order

CARD_ENTERED = Event("card_entered", str)
SHIPPING_ENDED = Event("shipping_ended", str)  # The payload is "shipped" or "lost".


class OrderUnfulfilled(Exception):
    """The order was not paid or not shipped."""


@discard_on(OrderUnfulfilled)
@fair_share(key=lambda order: order.customer_id)  # One customer's backlog delays no other.
class FulfilmentWorkflow(Workflow, SolidJob):
    """Charges for an order, waits for its shipment and follows up a week later."""

    def perform(self, order: Order, card: str) -> None:
        # Registered first, because a charge that times out may still have taken the money.
        self.add_compensation(CancelOrderJob(order))
        while not self.run_job(ChargeJob(order, card)):
            card = self._wait_for_another_card(order)

        self.run_job(BookShipmentJob(order))
        if self.wait_for_event(SHIPPING_ENDED, timeout=timedelta(days=3)) != "shipped":
            raise OrderUnfulfilled("The parcel was lost, or not shipped within three days")

        self.sleep_for(timedelta(days=7))
        self.run_step(send_follow_up, order)

    def _wait_for_another_card(self, order: Order) -> str:
        if card := self.wait_for_event(CARD_ENTERED, timeout=timedelta(days=1)):
            return card
        self.run_step(send_reminder, order)
        if card := self.wait_for_event(CARD_ENTERED, timeout=timedelta(days=6)):
            return card
        raise OrderUnfulfilled("No other card was entered within a week")


def send_reminder(order: Order) -> None:
    OrderMailer.reminder(order).deliver_later()


def send_follow_up(order: Order) -> None:
    OrderMailer.follow_up(order).deliver_later()
