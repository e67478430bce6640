"""A simulated parcel carrier."""

from collections.abc import Sequence


def book_shipments(order_ids: Sequence[int]) -> list[str]:
    """Return a tracking code for each order. Booking an order again returns the same code."""
    return [f"TEA-{order_id:06}" for order_id in order_ids]
