"""Finds jobs by their arguments and error messages.

SQL selects candidates by substring. `matches` then checks each one against the decoded and masked
JSON, so that a search neither matches part of a value nor confirms a guess at a secret.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    FromClause,
    Table,
    false,
    func,
    literal,
    or_,
    select,
    union,
)

from jobkit.arguments.masking import Masker
from jobkit.arguments.serializers import TYPE_KEY
from jobkit.payload import to_json
from jobkit.store.outcomes import read_errors
from jobkit.store.queries.expressions import ChooseForMySql, Contains
from jobkit.store.schema import Condition
from jobkit.store.signatures import format_reference, hash_reference
from jobkit.utils.redaction import MASK, Secret

_MAX_PATTERN_LENGTH = 200
# Tagged values that are stored as a list or an object, but are searched as one value.
_COMPOUND_SCALARS = ("datetime", "enum", "range", "time", "timedelta")


@dataclass(frozen=True, kw_only=True)
class Search:
    """A job matches if it matches any of the terms that are set."""

    masker: Masker = field(compare=False)
    #: `Store.escape_json`, since some databases hold characters beyond ASCII as escapes.
    escape: Callable[[str], str] = field(compare=False)
    #: A record among the arguments, as `format_reference` writes it.
    reference: str | None = None
    #: Scalars as they are stored. Each must equal an argument, or an item inside one.
    values: tuple[Any, ...] = ()
    #: Like a string in `values`, but it also matches a UUID, decimal, date or enum with this text.
    text: str | None = None
    #: Part of the message of any of the job's errors, in any case.
    message: str | None = None

    @property
    def is_indexed(self) -> bool:
        return not self.values and self.text is None and self.message is None

    def match_candidates(self, table: Table) -> Condition:
        terms = [*self.values, *([] if self.text is None else [self.text])]
        conditions = [
            _match_scalar(table.c.arguments, self.escape(to_json(value))) for value in terms
        ]
        if self.reference is not None:
            first_part = self.reference.partition(":")[2].partition(",")[0]
            has_key = _match_key(table.c.arguments, self.escape(to_json(first_part))[1:-1])
            conditions.append(_match_signature(table, self.reference, self.is_indexed) & has_key)
        if self.message is not None:
            escaped = self.escape(to_json(self.message[:_MAX_PATTERN_LENGTH]))[1:-1]
            conditions.append(Contains(func.lower(table.c.errors), func.lower(escaped)))
        return or_(false(), *conditions)

    def matches(self, arguments: str, errors: str | None) -> bool:
        secrets: set[Secret] = set()
        pairs = self.masker.mask_arguments(arguments, secrets)
        if any(self._is_match(leaf, secrets) for _, value in pairs for leaf in list_leaves(value)):
            return True
        if self.message is None:
            return False
        expected = self.message.casefold()
        messages = [e.message for e in read_errors(errors) if expected in e.message.casefold()]
        # An earlier release may have stored the message with a secret in it.
        return any(
            expected in self.masker.create_redactor(arguments).redact(message, 10_000).casefold()
            for message in messages
        )

    def _is_match(self, leaf: Any, secrets: set[Secret]) -> bool:
        if isinstance(leaf, dict) and leaf[TYPE_KEY] == "record":
            return format_reference(leaf) == self.reference
        content = leaf["value"] if isinstance(leaf, dict) else leaf
        if content == MASK or str(content) in secrets:
            return False
        return (isinstance(content, str) and content == self.text) or any(
            leaf == value and isinstance(leaf, bool) == isinstance(value, bool)
            for value in self.values
        )


def _match_signature(table: Table, reference: str, uses_index: bool) -> Condition:
    bits = hash_reference(reference)

    def match_several(rows: FromClause) -> Condition:
        return (rows.c.record_signature < 0) & (rows.c.record_signature.bitwise_and(bits) == bits)

    def match_any(rows: FromClause) -> Condition:
        return (rows.c.record_signature == bits) | match_several(rows)

    if not uses_index:
        return match_any(table)
    # The subquery makes PostgreSQL test the bits in the index alone.
    index = table.alias()
    signatures = union(
        select(index.c.record_signature).where(match_several(index)),
        select(literal(bits, BigInteger)),
    )
    return ChooseForMySql(
        match_any(table),
        table.c.record_signature.in_(select(signatures.subquery())),
    )


def _match_key(arguments: ColumnElement[str], first_part: str) -> Condition:
    """Match the first part of a record's key, for the rows whose signature is unknown."""
    prefixes = ("[", '["', '"')  # A number, a string, and a tagged value such as a UUID.
    delimited = (f'"value":{prefix}{first_part}' for prefix in prefixes)
    return _contains(arguments, first_part) & or_(*(_contains(arguments, t) for t in delimited))


def _match_scalar(arguments: ColumnElement[str], encoded: str) -> Condition:
    if encoded.startswith(('"', "{")):
        return _contains(arguments, encoded)
    # A number is also part of longer numbers, so its delimiters must match too.
    delimited = (f"{before}{encoded}{after}" for before in "[,:" for after in "],}")
    return _contains(arguments, encoded) & or_(*(_contains(arguments, text) for text in delimited))


def _contains(column: ColumnElement[str], text: str) -> Condition:
    return Contains(column, text[:_MAX_PATTERN_LENGTH])


def list_leaves(json_value: Any) -> Iterator[Any]:
    """Yield the records and scalars in a stored value. A tagged scalar is yielded with its tag."""
    match json_value:
        case {"$type": "record", "class": str(), "value": list()}:
            yield json_value
        case {"$type": tag, "value": list() | dict() as value} if tag not in _COMPOUND_SCALARS:
            yield from list_leaves(value)
        case {"$type": _, "value": _}:
            yield json_value
        case dict() | list():
            for item in json_value.values() if isinstance(json_value, dict) else json_value:
                yield from list_leaves(item)
        case _:
            yield json_value
