"""Conversion between dollar strings and integer cents."""

import re

MAX_CENTS = 1_000_000_00

# Any one separator may group thousands. A decimal separator is followed by one or two digits.
_AMOUNT = re.compile(
    r"(?P<whole>\d{1,9}|\d{1,3}(?P<mark>[,.'\u2019\s])\d{3}(?:(?P=mark)\d{3})?)"
    r"(?:(?!(?P=mark))[.,](?P<cents>\d\d?))?"
)


def format_dollars(cents: int) -> str:
    return f"${cents / 100:,.2f}"


def parse_dollars(text: str) -> int:
    """The cents in text such as 12.5, $1,240.00 or 1.240,00. Raises `ValueError`."""
    match = _AMOUNT.fullmatch(text.strip().strip("$").strip())
    if not match:
        raise ValueError(f"{text!r} is not an amount in dollars. Write it like 12.50.")
    if match["mark"] in (",", ".") and not match["cents"]:
        raise ValueError(f"{text!r} could be thousands or a fraction. Write it like 1240.00.")
    cents = int(re.sub(r"\D", "", match["whole"]) + (match["cents"] or "").ljust(2, "0"))
    if not 0 < cents <= MAX_CENTS:
        raise ValueError(f"{text!r} is not between $0.01 and {format_dollars(MAX_CENTS)}.")
    return cents
