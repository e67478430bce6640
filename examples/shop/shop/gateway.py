"""A simulated payment provider, with test cards and its own database."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from flask import current_app

CARDS = {
    "good": "A card that works",
    "flaky": "A card whose bank times out twice",
    "slow": "A card whose bank takes 20 seconds",
    "declined": "A card that is declined",
}


class GatewayTimeout(Exception):
    """The request timed out, so the card may or may not have been charged."""


class CardDeclined(Exception):
    """A permanent error: a retry would be declined too."""


def charge(card: str, cents: int, *, idempotency_key: str) -> str:
    """Charge at most once per `idempotency_key`, and return the receipt number."""
    if card == "declined":
        raise CardDeclined("The bank declined the card")
    [(number, call_count)] = _execute(
        "INSERT INTO charges VALUES (?, ?, 1, FALSE) "
        "ON CONFLICT (key) DO UPDATE SET call_count = call_count + 1 RETURNING rowid, call_count",
        idempotency_key,
        cents,
    )
    if card == "flaky" and call_count <= 2:
        raise GatewayTimeout("The bank did not respond")
    if card == "slow" and call_count == 1:
        current_app.logger.info("The bank has taken the payment, and is slow to respond.")
        time.sleep(20)
    return f"R-{number:05}"


def refund(idempotency_key: str) -> bool:
    """Refund the charge that has this key, and return whether there is one. Idempotent."""
    statement = "UPDATE charges SET is_refunded = TRUE WHERE key = ? RETURNING rowid"
    return bool(_execute(statement, idempotency_key))


def _execute(statement: str, *parameters: object) -> list[Any]:
    path = Path(current_app.instance_path, "gateway.sqlite3")
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path, timeout=30)) as connection, connection:
        connection.execute(
            "CREATE TABLE IF NOT EXISTS charges (key UNIQUE, cents, call_count, is_refunded)"
        )
        return connection.execute(statement, parameters).fetchall()
