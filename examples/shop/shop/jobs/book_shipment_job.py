from collections.abc import Sequence
from typing import Self

from jobkit import chunked
from shop import carrier
from shop.jobs.application_job import SolidJob
from shop.models import Order


@chunked(size=50, wait=1)
class BookShipmentJob(SolidJob):
    """Books the orders that were paid within one second in a single call to the carrier."""

    def perform(self, order: Order) -> None:
        self.perform_chunk([self])

    @classmethod
    def perform_chunk(cls, jobs: Sequence[Self]) -> None:
        orders: list[Order] = [job.args[0] for job in jobs]
        tracking_codes = carrier.book_shipments([order.id for order in orders])
        for order, tracking_code in zip(orders, tracking_codes, strict=True):
            order.tracking_code = tracking_code
