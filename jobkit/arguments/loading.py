"""Deserializes stored JSON to Python values."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

import msgspec
from sqlalchemy.orm import Session

from jobkit.arguments import serializers
from jobkit.arguments.dumping import MIN_FAST_PATH_LENGTH, Call
from jobkit.arguments.serializers import TYPE_KEY
from jobkit.arguments.structures import STRUCTURES
from jobkit.errors import DeserializationError, MissingDefinition
from jobkit.orm.records import fetch_record, fetch_records, find_model

type Records = dict[tuple[str, tuple[Any, ...]], object]  # By model name and primary key.

_decode_call = msgspec.json.Decoder(Call).decode
_encode = msgspec.json.Encoder().encode
_ENCODED_TYPE_KEY = _encode(TYPE_KEY)


def read_call(text: str) -> Call:
    """Decode a stored call without deserializing its tagged values."""
    try:
        return _decode_call(text)
    except msgspec.DecodeError as error:
        raise DeserializationError(f"The job's stored arguments are damaged: {error}") from error


class Loader:
    """Deserializes tagged values: only enums, structures, records and registered types."""

    def __init__(
        self, find_class: Callable[[str], type | None], get_session: Callable[[], Session]
    ) -> None:
        self._find_class = find_class
        self._get_session = get_session
        self._models: dict[str, type] = {}

    def load(self, json_value: Any, records: Records | None = None) -> Any:
        """A record that is not among `records` takes a query. None loads all records together."""
        try:
            return self._load(
                json_value, self._fetch_records(json_value) if records is None else records
            )
        except DeserializationError:
            raise
        except Exception as error:
            raise DeserializationError(
                f"A stored value could not be loaded, due to a {type(error).__name__}."
            ) from error

    def find_record_keys(self, json_value: Any) -> list[tuple[str, tuple[Any, ...]]]:
        """Return the model's name and the primary key of each referenced record."""
        return [
            (reference["class"], self._load_key(reference["value"]))
            for reference in _find_record_references(json_value)
        ]

    def _fetch_records(self, json_value: Any) -> Records:
        """Load every referenced record, with one query per model."""
        keys: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        for name, key in self.find_record_keys(json_value):
            keys[name].append(key)
        records: Records = {}
        for name, model_keys in keys.items():
            model = self._models.get(name) or self._find_model(name)
            records_by_key = fetch_records(self._get_session(), model, model_keys)
            records |= {(name, key): record for key, record in records_by_key.items()}
        return records

    def _find_model(self, name: str) -> type:
        if (model := find_model(name, self._find_class)) is None:
            raise MissingDefinition(f"There is no model {name}. Was it renamed?")
        return self._models.setdefault(name, model)

    def _load_key(self, parts: list[Any]) -> tuple[Any, ...]:
        return tuple(self._load(parts, {}) if dict in map(type, parts) else parts)

    def _load(self, json_value: Any, records: Records) -> Any:
        cls = type(json_value)
        if (cls is not list and cls is not dict) or (
            len(json_value) >= MIN_FAST_PATH_LENGTH and not _may_contain_tags(json_value)
        ):
            return json_value
        if cls is list:
            return [self._load(item, records) for item in json_value]
        if TYPE_KEY not in json_value:
            return {key: self._load(item, records) for key, item in json_value.items()}
        if (tag := json_value[TYPE_KEY]) == "record":
            name, key = json_value["class"], self._load_key(json_value["value"])
            if (record := records.get((name, key))) is not None:
                return record
            model = self._models.get(name) or self._find_model(name)
            return fetch_record(self._get_session(), model, key)
        value = self._load(json_value["value"], records)
        if tag == "enum" or tag in STRUCTURES:
            return self._load_instance(tag, json_value, value)
        if tag not in serializers.by_tag:
            raise MissingDefinition(
                f"No serializer is registered for {tag}. "
                "Call register_serializer() in a module that the worker imports."
            )
        return serializers.by_tag[tag].load(value)

    def _load_instance(self, tag: str, json_value: dict[str, Any], value: Any) -> object:
        name = json_value["class"]
        cls = self._find_class(name)
        if cls and tag == "enum" and issubclass(cls, Enum):
            try:
                return cls(value)
            except ValueError:
                raise MissingDefinition(f"The enum {name} has no member {value!r}.") from None
        if cls and tag in STRUCTURES and STRUCTURES[tag].matches(cls):
            if "parameters" in json_value:
                cls = self._resolve_type([name, *json_value["parameters"]])
            return STRUCTURES[tag].build(cls, value)
        raise MissingDefinition(f"There is no {tag} {name}. Was it renamed, or not imported?")

    def _resolve_type(self, reference: Any) -> Any:
        if isinstance(reference, list):
            origin, *parameters = map(self._resolve_type, reference)
            return origin[tuple(parameters)]
        cls = reference and self._find_class(reference)
        if reference and not cls:
            raise MissingDefinition(f"There is no class {reference}. Was it renamed?")
        return cls


def _may_contain_tags(json_value: Any) -> bool:
    if type(json_value) is not list and type(json_value) is not dict:
        return False
    # Encoding a long container in C is ten times faster than traversing it.
    return len(json_value) < MIN_FAST_PATH_LENGTH or _ENCODED_TYPE_KEY in _encode(json_value)


def _find_record_references(json_value: Any) -> Iterator[dict[str, Any]]:
    if type(json_value) is dict and json_value.get(TYPE_KEY) == "record":
        yield json_value
    elif _may_contain_tags(json_value):
        for item in json_value.values() if type(json_value) is dict else json_value:
            if type(item) is dict or type(item) is list:
                yield from _find_record_references(item)
