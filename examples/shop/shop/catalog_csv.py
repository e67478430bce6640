"""Reads products from a CSV file, as a spreadsheet saves one."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from shop import money
from shop.models import NAME_LENGTH, SKU_LENGTH

_REQUIRED_COLUMNS = {"sku", "name", "price"}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
_SPLIT_PRICE = re.compile(r"\$? ?\d+,(\d{1,2}|\d{3}(?P<cents>\.\d\d?)?) ?\$?")
_MAX_HEADER_ROW = 20  # Rows. A title or a note may come first.


class CatalogError(Exception):
    """The message names the invalid line and how to fix it."""


class Row(NamedTuple):
    sku: str
    name: str
    price: int
    #: None if the file has no such column.
    description: str | None


def read_products(content: bytes) -> list[Row]:
    """Return every product in `content`, or raise `CatalogError`."""
    try:
        text = unicodedata.normalize("NFC", content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise CatalogError('The file is not UTF-8 text. Save it as "CSV UTF-8".') from None
    header, records = _find_header(text)
    rows: dict[str, Row] = {}
    for line, cells in records:
        try:
            row = _parse_row(header, cells)
        except ValueError as error:
            raise CatalogError(f"Line {line}: {error}") from None
        if rows.setdefault(row.sku, row) is not row:
            raise CatalogError(f"Line {line}: the SKU {row.sku} is here twice. Remove one.")
    if not rows:
        raise CatalogError("The file has no products under its header.")
    return list(rows.values())


def _find_header(text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """Return the header and the remaining records, using the delimiter that yields a header."""
    for delimiter in ",;\t|":
        records = _read_records(text, delimiter)
        for _, cells in islice(records, _MAX_HEADER_ROW):
            header = [cell.casefold() for cell in cells]
            if _REQUIRED_COLUMNS.issubset(header):
                if duplicates := [name for name in Row._fields if header.count(name) > 1]:
                    raise CatalogError(f"Two columns are called {duplicates[0]}. Remove one.")
                return header, records
    raise CatalogError("No row names the columns sku, name and price. Add one at the top.")


def _read_records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each non-blank row, with whitespace collapsed."""
    lines = io.StringIO(text, newline="").readlines()
    parse = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    reader, start = parse(lines), 0
    try:
        for record in reader:
            if reader.line_num - start > 1:  # An unclosed quote would consume later rows.
                next(parse(lines[start : reader.line_num], strict=True))
            if any(cells := [" ".join(cell.split()) for cell in record]):
                yield start + 1, cells
            start = reader.line_num
    except csv.Error as error:
        raise CatalogError(f"Line {start + 1}: {error}. Is a quote left open?") from None


def _parse_row(header: list[str], cells: list[str]) -> Row:
    if any(cells[len(header) :]):
        raise ValueError("it has more cells than the header. Quote text that has a delimiter.")
    if control := _CONTROL_CHARACTER.search("".join(cells)):
        raise ValueError(f"it has the control character {control[0]!r}. Remove it.")
    values = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
    for column, max_length in (("sku", SKU_LENGTH), ("name", NAME_LENGTH)):
        if not 0 < len(values[column]) <= max_length:
            raise ValueError(f"the {column} must have 1 to {max_length} characters.")
    price = money.parse_dollars(values["price"])
    _check_split_price(header, cells)
    return Row(values["sku"], values["name"], price, values.get("description"))


def _check_split_price(header: list[str], cells: list[str]) -> None:
    """Reject an unquoted 1,240.00 or 12,50, whose second half is parsed as the next cell."""
    index = header.index("price")
    text = ",".join(cells[index : index + 2])
    if text == cells[index] or not (match := _SPLIT_PRICE.fullmatch(text)):
        return
    # A complete row may have a whole price and then an integer column, such as stock.
    is_extra_column = len(cells) == len(header) and header[index + 1] not in ("", *Row._fields)
    if match["cents"] or not is_extra_column:
        raise ValueError(f"{text} could be one price or two cells. Write prices like 1240.00.")
