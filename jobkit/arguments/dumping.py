"""Serializes Python values to JSON text."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, get_args, get_origin

import msgspec
from werkzeug.local import LocalProxy

from jobkit.arguments import serializers
from jobkit.arguments.native_json import is_encodable, measure_native_json
from jobkit.arguments.serializers import TYPE_KEY
from jobkit.arguments.structures import STRUCTURES, find_structure_tag
from jobkit.errors import SerializationError
from jobkit.orm.records import get_record_key, is_model
from jobkit.utils.class_names import find_loaded_class, get_dotted_name

MAX_BYTES = 1_000_000
MAX_DEPTH = 64
# Occurs in a call's JSON only if it references a record: in a string, the quotes are escaped.
RECORD_MARK = f'"{TYPE_KEY}":"record"'
# Below this length, traversing a nested container costs less than testing it for tags.
MIN_FAST_PATH_LENGTH = 16
_MIN_INT, _MAX_INT = -(2**63), 2**63 - 1

_encode = msgspec.json.Encoder().encode


class Call(msgspec.Struct, omit_defaults=True, gc=False):
    """A stored call of `perform`. `names` label `args`, so that secrets can be masked by name."""

    args: Sequence[Any] = ()
    names: Sequence[str] = ()
    kwargs: dict[str, Any] = {}
    metadata: Any = None
    contexts: dict[str, Any] | None = None
    timeout: float | None = None  # From `set(timeout=)`.
    chunk_key: str | None = None  # From the `key` of `@chunked`.
    ended_batch_id: str | None = None  # The batch whose callback this job is.
    # Of a job that is stored now and enqueued later. They count from that enqueue.
    wait: float | None = None
    expires_in: float | None = None


def dump_call(
    args: Sequence[Any],
    names: Sequence[str],
    kwargs: dict[str, Any],
    metadata: dict[str, Any],
    contexts: dict[str, Any] | None = None,
) -> str:
    """Serialize a call. `names` has one entry for each of `args`."""
    for value in args:
        cls = type(value)
        if not ((cls is int and _MIN_INT <= value <= _MAX_INT) or (cls is str and value.isascii())):
            break
    else:
        is_plain = not (kwargs or metadata or contexts)
        if is_plain and len(encoded := _encode(Call(args, names))) <= MAX_BYTES:
            return encoded.decode()
    dumper = _Dumper()
    return _encode_with_size_limit(
        Call(
            [dumper.dump(f"argument {n!r}", v) for n, v in zip(names, args, strict=True)],
            names,
            {name: dumper.dump(f"argument {name!r}", value) for name, value in kwargs.items()},
            dumper.dump("the metadata", metadata) if metadata else None,
            contexts
            and {name: dumper.dump(f"the context {name!r}", v) for name, v in contexts.items()},
        )
    )


def dump_value(value: object, label: str) -> str:
    """Serialize one value. `label` names it in error messages."""
    return _encode_with_size_limit(_Dumper().dump(label, value), label)


def _encode_with_size_limit(json_value: Any, label: str = "") -> str:
    encoded = _encode(json_value)
    if len(encoded) > MAX_BYTES:
        raise SerializationError(
            f"Cannot store {label or _find_largest(json_value)}: {_SIZE_MESSAGE}"
        )
    return encoded.decode()


def _find_largest(call: Call) -> str:
    named = [*zip(call.names, call.args, strict=True), *call.kwargs.items()]
    name, _ = max([*named, ("metadata", call.metadata)], key=lambda pair: len(_encode(pair[1])))
    return f"argument {name!r}"


_SIZE_MESSAGE = "a job holds at most 1 MB. Save the data elsewhere and pass its key or path."
_DEPTH_MESSAGE = f"it contains itself, or nests deeper than {MAX_DEPTH} levels."


class _UnserializableValue(Exception):
    pass


class _Dumper:
    def __init__(self) -> None:
        # Decremented during traversal, so that an oversized value is rejected early.
        self._remaining_bytes = MAX_BYTES

    def dump(self, label: str, value: object) -> Any:
        if _is_nested(value) and self._is_native(value, 0):
            return value
        try:
            return self._dump(value, 0)
        except _UnserializableValue as error:
            raise SerializationError(f"Cannot store {label}: {error}") from error.__cause__

    def _is_native(self, value: object, depth: int) -> bool:
        size = measure_native_json(value, MAX_DEPTH - depth, self._remaining_bytes)
        self._remaining_bytes -= size or 0
        return size is not None

    def _dump(self, value: Any, depth: int) -> Any:
        cls = type(value)
        self._remaining_bytes -= len(value) + 2 if cls is str else 2
        if self._remaining_bytes < 0:
            raise _UnserializableValue(_SIZE_MESSAGE)
        if (
            (cls is str and is_encodable(value))
            or (cls is int and _MIN_INT <= value <= _MAX_INT)
            or (cls is float and math.isfinite(value))
            or cls is bool
            or value is None
        ):
            return value
        if depth >= MAX_DEPTH and (cls in _CONTAINER_TYPES or depth >= 2 * MAX_DEPTH):
            raise _UnserializableValue(_DEPTH_MESSAGE)
        if (
            cls in (list, dict)
            and len(value) >= MIN_FAST_PATH_LENGTH
            and self._is_native(value, depth)
        ):
            return value
        if cls is list:
            return [self._dump(item, depth + 1) for item in value]
        if cls in _COPIED_TYPES and len(value) > self._remaining_bytes:
            raise _UnserializableValue(_SIZE_MESSAGE)
        if cls is dict and TYPE_KEY not in value and all(map(_is_json_key, value)):
            self._remaining_bytes -= sum(map(len, value))
            return {key: self._dump(item, depth + 1) for key, item in value.items()}
        return self._dump_tagged(value, depth)

    def _dump_tagged(self, value: Any, depth: int) -> Any:
        cls = type(value)
        serializer = serializers.by_type.get(cls) or next(
            (serializers.registered[c] for c in cls.__mro__ if c in serializers.registered), None
        )
        if cls is dict:
            pairs = [[self._dump(part, depth + 1) for part in pair] for pair in value.items()]
            return {TYPE_KEY: "dict", "value": pairs}
        if cls in _CONTAINER_TYPES:
            return {TYPE_KEY: cls.__name__, "value": self._dump(list(value), depth)}
        if serializer:
            try:
                json_value = serializer.dump(value)
            except Exception as error:
                raise _UnserializableValue(
                    f"its {cls.__name__} could not be dumped ({error})."
                ) from error
            # The components of a built-in scalar do not count toward MAX_DEPTH.
            inner_depth = depth + 1 if serializer in serializers.registered.values() else 0
            return {TYPE_KEY: serializer.tag, "value": self._dump(json_value, inner_depth)}
        if cls is LocalProxy:  # Such as Flask-Login's `current_user`.
            return self._dump(value._get_current_object(), depth)
        if is_model(cls):
            try:
                key = get_record_key(value)
            except LookupError as error:
                raise _UnserializableValue(str(error)) from None
            return _add_tag("record", get_dotted_name(cls), self._dump(key, 0))
        if isinstance(value, Enum):
            return _add_tag("enum", _get_class_name(cls), self._dump(value.value, 0))
        if tag := find_structure_tag(cls):
            fields = self._dump(STRUCTURES[tag].get_fields(value), depth)
            match _get_type_reference(cls):
                case [name, *parameters]:
                    return _add_tag(tag, name, fields) | {"parameters": parameters}
                case name:
                    return _add_tag(tag, name, fields)
        raise _UnserializableValue(
            f"jobkit does not know the type {get_dotted_name(cls)}. "
            "Pass a simpler value, or register the type with jobkit.register_serializer()."
        )


_CONTAINER_TYPES = frozenset({list, dict, tuple, set, frozenset})
# These are scanned or copied in full before their items are counted.
_COPIED_TYPES = frozenset({bytes, dict, tuple, set, frozenset})


def _add_tag(tag: str, class_name: str, json_value: Any) -> dict[str, Any]:
    return {TYPE_KEY: tag, "class": class_name, "value": json_value}


def _is_nested(value: Any) -> bool:
    """Whether `value` is a short list or dict that may hold much data in its containers."""
    if type(value) not in (list, dict) or len(value) >= MIN_FAST_PATH_LENGTH:
        return False
    return not {list, dict}.isdisjoint(map(type, value if type(value) is list else value.values()))


def _is_json_key(key: object) -> bool:
    return type(key) is str and is_encodable(key)


def _get_type_reference(annotation: Any) -> Any:
    """Return a dotted name, or a list of a generic class and its parameters, for `Page[Item]`."""
    if annotation in (None, type(None)):
        return None
    generic = getattr(annotation, "__pydantic_generic_metadata__", {})
    if origin := generic.get("origin") or get_origin(annotation):
        return list(map(_get_type_reference, (origin, *generic.get("args", get_args(annotation)))))
    if not isinstance(annotation, type):
        raise _UnserializableValue(
            f"the type parameter {annotation!r} is not a class. Subclass the parametrized model."
        )
    return _get_class_name(annotation)


def _get_class_name(cls: type) -> str:
    name = get_dotted_name(cls)
    if find_loaded_class(name) is not cls:
        raise _UnserializableValue(
            f"a worker cannot import {name}. Define it at the top level of a module."
        )
    return name
