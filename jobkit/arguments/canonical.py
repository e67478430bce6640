"""A form of stored values in which equal values have equal JSON, for keys and fingerprints."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec

from jobkit.arguments.dumping import dump_call
from jobkit.payload import to_json


def canonicalize(json_value: Any) -> Any:
    """Sort sets and dicts, whose order differs between processes."""
    match json_value:
        case {"$type": "set" | "frozenset" | "dict" as tag, "value": items}:
            return [tag, sorted(to_json(canonicalize(item)) for item in items)]
        case dict():
            return {key: canonicalize(json_value[key]) for key in sorted(json_value)}
        case list():
            return [canonicalize(item) for item in json_value]
    return json_value


def build_fingerprint(calls: Iterable[tuple[str, tuple[Any, ...], dict[str, Any]]]) -> str:
    """Hash each call's name, args and kwargs. A record counts by its key."""
    digest = hashlib.blake2b(digest_size=16)
    for name, args, kwargs in calls:
        text = dump_call(args, (name,) * len(args), kwargs, {})
        if text.count("{") > 1:
            text = to_json(canonicalize(msgspec.json.decode(text)))
        digest.update(f"{name}{text}".encode())
    return digest.hexdigest()
