"""The derived columns by which jobs are found and grouped without reading their JSON."""

import re
import zlib
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import msgspec

from jobkit.arguments.dumping import RECORD_MARK
from jobkit.arguments.serializers import TYPE_KEY

#: The `record_signature` that matches every record, and the column's default.
UNKNOWN_SIGNATURE = -1
# With more records than this, nearly all bits would be set.
_MAX_RECORD_COUNT = 16
_SIGN_BIT = 1 << 63
# Each byte of a CRC selects 3 bits of 15. Stored signatures depend on this table.
_BIT_TRIPLES = [sum(1 << bit for bit in bits) for bits in combinations(range(15), 3)]
_BITS_BY_BYTE = [_BIT_TRIPLES[byte * len(_BIT_TRIPLES) // 256] for byte in range(256)]
_INTEGER_KEY_RECORD = re.compile(
    rf'{re.escape(RECORD_MARK)},"class":"([^"\\]*)","value":\[([0-9]+)\]'
)

# Quoted text, and any word that has a digit or is part of a path, an address or a dotted name.
_VARIABLE_PART = re.compile(r"""'[^']*'|"[^"]*"|[^\s0-9@/\\_.]*+(?:[0-9@/\\_]|\.\w)\S*""")


def format_reference(record: dict[str, Any]) -> str:
    """Format a stored record as `Order:7`, or as `OrderItem:7,2` for a composite key."""
    parts = [str(part["value"] if type(part) is dict else part) for part in record["value"]]
    return f"{record['class'].rpartition('.')[2]}:{','.join(parts)}"


def hash_reference(reference: str) -> int:
    """Return a positive 64-bit integer in which 12 bits are set."""
    a, b, c, d = zlib.crc32(reference.encode(errors="replace")).to_bytes(4)
    bits = _BITS_BY_BYTE
    return bits[a] << 45 | bits[b] << 30 | bits[c] << 15 | bits[d]


def compute_record_signature(arguments: str) -> int | None:
    """Return a Bloom filter of the records in a stored call, or None if it has none.

    One record gives its hash, which an index finds directly. Several give a negative number, so
    that a search tests the bits of only that range of the index.
    """
    if not (record_count := arguments.count(RECORD_MARK)):
        return None
    if record_count > _MAX_RECORD_COUNT:
        return UNKNOWN_SIGNATURE
    if record_count == 1 and (match := _INTEGER_KEY_RECORD.search(arguments)):  # The usual case.
        return hash_reference(f"{match[1].rpartition('.')[2]}:{match[2]}")
    signature = 0 if record_count == 1 else -_SIGN_BIT
    for record in _find_records(msgspec.json.decode(arguments)):
        signature |= hash_reference(format_reference(record))
    return signature


def compute_error_fingerprint(message: str) -> int:
    """Hash the start of `message` without its variable parts, such as ids and addresses."""
    pattern = _VARIABLE_PART.sub("?", message[:200].partition("\n")[0])
    return zlib.crc32(" ".join(pattern.split()[:8]).encode(errors="replace"))


def _find_records(container: dict[str, Any] | list[Any]) -> Iterator[dict[str, Any]]:
    for item in container.values() if isinstance(container, dict) else container:
        if type(item) is dict and item.get(TYPE_KEY) == "record":
            yield item
        elif type(item) is dict or type(item) is list:
            yield from _find_records(item)
