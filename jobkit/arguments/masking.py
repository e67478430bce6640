"""Formats stored values for display, with secrets masked and without loading or importing."""

import binascii
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from jobkit.arguments.loading import read_call
from jobkit.arguments.serializers import TYPE_KEY
from jobkit.errors import DeserializationError
from jobkit.utils.redaction import MASK, Redactor, Secret, find_labelled_secrets
from jobkit.utils.secret_names import is_secret_name

# Of each unmasked string. Display masks a labelled secret at any position.
_MAX_SCANNED_LENGTH = 4096


class Masker:
    """Masks each value whose name, at any depth, denotes a secret.

    With `fragments`, that is a name that contains one of them. Otherwise `is_secret_name` decides.
    """

    def __init__(self, fragments: Sequence[str] | None) -> None:
        self._fragments = fragments

    def is_secret(self, name: str) -> bool:
        if self._fragments is None:
            return is_secret_name(name[-200:])
        return any(fragment in name.lower() for fragment in self._fragments)

    def mask_arguments(
        self, stored: str, secrets: set[Secret] | None = None
    ) -> list[tuple[str, Any]]:
        """Return each argument's name and masked JSON value. `secrets` is as for `mask`."""
        try:
            call = read_call(stored)
        except DeserializationError:
            return [("arguments", "(damaged)")]
        if secrets is not None:
            for values in (call.metadata, call.contexts):
                self.mask(values, None, secrets)
        pairs = [*zip(call.names, call.args, strict=False), *call.kwargs.items()]
        return [(name, self.mask(value, name, secrets)) for name, value in pairs]

    def format_arguments(self, stored: str, limit: int = 2000) -> str:
        """Format the masked arguments on one line of at most `limit` characters."""
        secrets: set[Secret] = set()
        pairs = self.mask_arguments(stored, secrets)
        text = ", ".join([f"{name}={format_stored_value(value)}" for name, value in pairs])
        if secrets:
            text = Redactor(secrets, self.is_secret).redact(text, 3 * limit)
        return text if len(text) <= limit else text[: limit - 1] + "…"

    def find_secrets(self, stored: str) -> set[Secret]:
        """Return the secret values of a stored call."""
        secrets: set[Secret] = set()
        self.mask_arguments(stored, secrets)
        return secrets

    def create_redactor(self, stored: str) -> Redactor:
        """Return a redactor for text that the job of a stored call produces."""
        return Redactor(self.find_secrets(stored), self.is_secret)

    def mask(self, json_value: Any, name: Any = None, secrets: set[Secret] | None = None) -> Any:
        """Mask by name. Add each masked value, and each secret inside a string, to `secrets`."""
        if json_value is None or isinstance(json_value, bool):
            return json_value
        is_secret_type = type(json_value) is dict and json_value.get(TYPE_KEY) == "pydantic_secret"
        if is_secret_type or (name and self.is_secret(_decode_name(name))):
            if secrets is not None:
                secrets.update(_list_secrets(json_value))
            return MASK
        match json_value:
            case int():
                pass
            case str() if secrets is not None:
                spans = find_labelled_secrets(json_value[:_MAX_SCANNED_LENGTH], self.is_secret)
                secrets.update(json_value[start:end] for start, end, _ in spans)
            case {"$type": _, "value": value}:
                return json_value | {"value": self.mask(value, None, secrets)}
            case {"name": str(label), "value": _} if self.is_secret(label):
                return {
                    key: self.mask(item, label if key == "value" else key, secrets)
                    for key, item in json_value.items()
                }
            case dict():
                return {key: self.mask(item, key, secrets) for key, item in json_value.items()}
            case [label, value]:  # A header, or an item of a dict whose keys are not all strings.
                return [self.mask(label, None, secrets), self.mask(value, label, secrets)]
            case list():
                return [self.mask(item, None, secrets) for item in json_value]
        return json_value


def format_stored_value(json_value: Any) -> str:
    """Format a stored value compactly, as in `Order(7)` or `decimal('1.50')`."""
    match json_value:
        case {"$type": "dict", "value": list(pairs)} if _are_pairs(pairs):
            return _format_pairs(pairs)
        case {"$type": tag, "value": value}:
            name = str(json_value.get("class", tag)).rpartition(".")[2]
            items = value if type(value) is list else [value]
            return f"{name}({', '.join(map(format_stored_value, items))})"
        case dict():
            return _format_pairs(json_value.items())
        case list():
            return "[" + ", ".join(map(format_stored_value, json_value)) + "]"
    return MASK if json_value == MASK else repr(json_value)


def _format_pairs(pairs: Iterable[Sequence[Any]]) -> str:
    return "{" + ", ".join(": ".join(map(format_stored_value, pair)) for pair in pairs) + "}"


def _are_pairs(items: list[Any]) -> bool:
    """False only for a corrupt job, whose failure must still be reported."""
    return all(isinstance(item, list) and len(item) == 2 for item in items)


def _decode_name(name: Any) -> str:
    """Return "" for a first item of a pair that is not a label, such as a sentence or a path."""
    if isinstance(name, dict) and name.get(TYPE_KEY) == "bytes":
        name = _decode_bytes(name.get("value")).decode("latin-1")
    return name if isinstance(name, str) and "/" not in name and name.count(" ") < 4 else ""


def _decode_bytes(stored: Any) -> bytes:
    with suppress(TypeError, ValueError):
        return binascii.a2b_base64(stored)
    return b""


def _list_secrets(json_value: Any) -> Iterator[Secret]:
    match json_value:
        case {"$type": "bytes", "value": value}:
            yield _decode_bytes(value)
        case {"$type": _, "value": value}:
            yield from _list_secrets(value)
        case dict() | list():
            for item in json_value.values() if isinstance(json_value, dict) else json_value:
                yield from _list_secrets(item)
        case None | bool():
            pass
        case _:
            yield (text := str(json_value))
            yield text.strip()
            scheme, _, credentials = text.partition(" ")
            if scheme.lower() in ("basic", "bearer", "token"):
                yield credentials
