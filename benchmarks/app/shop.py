"""The record jobs' models and bodies, which every backend shares. It does not import jobkit."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from sqlalchemy import JSON, ForeignKey, String, Text, insert
from sqlalchemy.orm import Mapped, mapped_column, relationship

from benchmarks import timeline
from benchmarks.app.base import Base, app, db

CUSTOMER_COUNT = 200


class Payment(Base):
    __tablename__ = "payments"

    id: Mapped[int] = mapped_column(primary_key=True)
    slot: Mapped[int]
    email: Mapped[str] = mapped_column(String(100))
    run_count: Mapped[int] = mapped_column(default=0)


class Customer(Base):
    __tablename__ = "customers"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(100))
    discount_percent: Mapped[int]


class Invoice(Base):
    __tablename__ = "invoices"

    id: Mapped[UUID] = mapped_column(primary_key=True, default=uuid4)
    slot: Mapped[int]
    customer_id: Mapped[int] = mapped_column(ForeignKey(Customer.id))
    customer: Mapped[Customer] = relationship()
    status: Mapped[str] = mapped_column(String(20), default="open")
    currency: Mapped[str] = mapped_column(String(3), default="EUR")
    net_cents: Mapped[int] = mapped_column(default=10_000)
    tax_cents: Mapped[int] = mapped_column(default=1_900)
    shipping_cents: Mapped[int] = mapped_column(default=490)
    total_cents: Mapped[int | None]
    recipient: Mapped[str] = mapped_column(String(100), default="Accounts Payable")
    street: Mapped[str] = mapped_column(String(100), default="14 Harbour Road")
    city: Mapped[str] = mapped_column(String(100), default="Rotterdam")
    postal_code: Mapped[str] = mapped_column(String(20), default="3011 AA")
    country: Mapped[str] = mapped_column(String(2), default="NL")
    notes: Mapped[str] = mapped_column(Text, default="Payable within 30 days. " * 10)
    tags: Mapped[list[str]] = mapped_column(JSON, default=["web", "wholesale"])
    is_taxable: Mapped[bool] = mapped_column(default=True)
    created_at: Mapped[datetime] = mapped_column(default=lambda: datetime.now(UTC))
    issued_at: Mapped[datetime | None]
    run_count: Mapped[int] = mapped_column(default=0)


class LedgerEntry(Base):
    __tablename__ = "ledger_entries"

    id: Mapped[int] = mapped_column(primary_key=True)
    invoice_id: Mapped[UUID] = mapped_column(ForeignKey(Invoice.id))
    cents: Mapped[int]


def capture_payment(payment: Payment) -> None:
    timeline.record_start(payment.slot)
    payment.run_count += 1


def issue_invoice(invoice: Invoice) -> None:
    timeline.record_start(invoice.slot)
    gross_cents = invoice.net_cents + invoice.tax_cents + invoice.shipping_cents
    invoice.total_cents = gross_cents * (100 - invoice.customer.discount_percent) // 100
    invoice.status, invoice.issued_at = "issued", datetime.now(UTC)
    invoice.run_count += 1
    db.session.add(LedgerEntry(invoice_id=invoice.id, cents=invoice.total_cents))


def insert_payments(slots: range) -> None:
    db.session.execute(insert(Payment), [{"slot": n, "email": f"{n}@example.com"} for n in slots])


def insert_invoices(slots: range) -> None:
    customers = [
        {"id": number + 1, "name": f"Customer {number}", "discount_percent": number % 10}
        for number in range(CUSTOMER_COUNT)
    ]
    db.session.execute(insert(Customer), customers)
    invoices = [{"slot": slot, "customer_id": slot % CUSTOMER_COUNT + 1} for slot in slots]
    db.session.execute(insert(Invoice), invoices)


class RecordWorkload(NamedTuple):
    model: type[Payment | Invoice]
    insert_records: Callable[[range], None]
    parse_key: Callable[[str], object]
    update_record: Callable[[Any], None]


WORKLOADS = {
    "narrow": RecordWorkload(Payment, insert_payments, int, capture_payment),
    "wide": RecordWorkload(Invoice, insert_invoices, UUID, issue_invoice),
}


def run_job_by_key(workload_name: str, key: str) -> None:
    """The job as a peer's user writes it: push a context, load the record, update it, commit."""
    workload = WORKLOADS[workload_name]
    with app.app_context():
        workload.update_record(db.session.get_one(workload.model, workload.parse_key(key)))
        db.session.commit()
