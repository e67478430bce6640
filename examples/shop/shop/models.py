"""The shop's tables. Money is in cents."""

import secrets
from datetime import datetime
from email.headerregistry import Address
from typing import Any, Literal

from sqlalchemy import JSON, DateTime, ForeignKey, LargeBinary, String, Text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from shop.extensions import Model

NAME_LENGTH = 120
SKU_LENGTH = 40

type OrderState = Literal["pending", "declined", "paid", "shipped", "lost", "refunded", "cancelled"]


class Customer(Model):
    __tablename__ = "customers"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(NAME_LENGTH))
    email: Mapped[str] = mapped_column(String(254), unique=True)
    credit: Mapped[int] = mapped_column(default=0)

    @property
    def address(self) -> Address:
        return Address(self.name, addr_spec=self.email)


class Product(Model):
    __tablename__ = "products"

    id: Mapped[int] = mapped_column(primary_key=True)
    sku: Mapped[str] = mapped_column(String(SKU_LENGTH), unique=True)
    name: Mapped[str] = mapped_column(String(NAME_LENGTH))
    description: Mapped[str] = mapped_column(Text, default="")
    price: Mapped[int]
    state: Mapped[Literal["draft", "on_sale", "deleted"]] = mapped_column(
        default="draft", index=True
    )
    deleted_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))


class NewsDelivery(Model):
    """An announcement that the mail server accepted."""

    __tablename__ = "news_deliveries"

    job_id: Mapped[str] = mapped_column(String(36), primary_key=True)
    batch_id: Mapped[str] = mapped_column(String(36), index=True)


class SearchTerm(Model):
    __tablename__ = "search_terms"

    word: Mapped[str] = mapped_column(String(NAME_LENGTH), primary_key=True)
    product_id: Mapped[int] = mapped_column(primary_key=True)


class Order(Model):
    """Stores a copy of the product's name and price, which may change or be deleted."""

    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    token: Mapped[str] = mapped_column(
        String(32), unique=True, default=lambda: secrets.token_hex(16)
    )
    customer_id: Mapped[int] = mapped_column(ForeignKey(Customer.id))
    customer: Mapped[Customer] = relationship()
    sku: Mapped[str] = mapped_column(String(SKU_LENGTH))
    product: Mapped[Product | None] = relationship(
        primaryjoin="foreign(Order.sku) == Product.sku", viewonly=True
    )
    product_name: Mapped[str] = mapped_column(String(NAME_LENGTH))
    quantity: Mapped[int]
    total: Mapped[int]
    state: Mapped[OrderState] = mapped_column(default="pending")
    receipt: Mapped[str | None] = mapped_column(String(40))
    tracking_code: Mapped[str | None] = mapped_column(String(40))
    workflow_id: Mapped[str] = mapped_column(String(36), default="")

    @property
    def is_payable(self) -> bool:
        is_on_sale = self.product is not None and self.product.state == "on_sale"
        return self.state == "declined" and is_on_sale


class Transfer(Model):
    """A transfer of store credit from one customer to another."""

    __tablename__ = "transfers"

    id: Mapped[int] = mapped_column(primary_key=True)
    sender_id: Mapped[int] = mapped_column(ForeignKey(Customer.id))
    sender: Mapped[Customer] = relationship(foreign_keys=sender_id)
    recipient_id: Mapped[int] = mapped_column(ForeignKey(Customer.id))
    recipient: Mapped[Customer] = relationship(foreign_keys=recipient_id)
    amount: Mapped[int]
    state: Mapped[Literal["pending", "moved", "rejected"]] = mapped_column(default="pending")


class Upload(Model):
    """A CSV file of products, and the status of its import."""

    __tablename__ = "uploads"

    id: Mapped[int] = mapped_column(primary_key=True)
    filename: Mapped[str] = mapped_column(Text)
    content: Mapped[bytes] = mapped_column(LargeBinary, deferred=True)
    state: Mapped[Literal["pending", "imported", "rejected"]] = mapped_column(default="pending")
    error_message: Mapped[str | None] = mapped_column(Text)
    added: Mapped[int] = mapped_column(default=0)
    updated: Mapped[int] = mapped_column(default=0)
    job_id: Mapped[str | None] = mapped_column(String(36))


class FormSubmission(Model):
    """The idempotency key of a handled form, and the redirect that it produced."""

    __tablename__ = "form_submissions"

    key: Mapped[str] = mapped_column(String(64), primary_key=True)
    redirect: Mapped[list[Any]] = mapped_column(JSON, default=list)
