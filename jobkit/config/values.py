"""Parsers for config values. Each also accepts a string, as from an environment variable."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from jobkit.config.error_messages import format_suggestion, format_value, prefix_error_location
from jobkit.errors import ConfigurationError

type Parser = Callable[[object], Any]

TRUE_WORDS = ("true", "yes", "on", "1")
FALSE_WORDS = ("false", "no", "off", "0")


def parse_string(value: object) -> str:
    """Return a stripped string. An integer is accepted, since YAML needs no quotes."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ConfigurationError(f"{format_value(value)} is not text. Write it in quotes.")
    return str(value).strip()


def parse_bool(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in TRUE_WORDS + FALSE_WORDS:
        raise ConfigurationError(f"{format_value(value)} is neither true nor false.")
    return word in TRUE_WORDS


def parse_integer(value: object) -> int:
    if not re.fullmatch(r"[+-]?\d{1,18}", str(value).strip()):
        raise ConfigurationError(f"{format_value(value)} is not a whole number, such as 5.")
    return int(str(value))


def parse_count(value: object) -> int:
    number = parse_integer(value)
    if number < 1:
        raise ConfigurationError(f"{number} is too few. Write 1 or more.")
    return number


def parse_name_list(value: object) -> tuple[str, ...]:
    """Return the distinct names in a list or a comma-separated string, in order."""
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    names = (name.strip() for item in items for name in parse_string(item).split(","))
    return tuple(dict.fromkeys(name for name in names if name))


def parse_choice(value: object, choices: Collection[str]) -> str:
    """Match one of `choices`, case-insensitively."""
    word = str(value).strip().lower()
    if word not in choices:
        raise ConfigurationError(
            f"{format_value(value)} is not an option. {format_suggestion(word, choices)}"
        )
    return word


def normalize_key(key: object) -> str:
    """Map `Polling-Interval` and Ruby's `:polling_interval` to `polling_interval`."""
    return re.sub(r"[ -]", "_", str(key).strip().removeprefix(":").lower())


def parse_options(entry: object, parsers: Mapping[str, Parser]) -> dict[str, Any]:
    """Parse each value of the mapping `entry` with its key's parser. Null values are omitted."""
    if entry is None:
        return {}
    if not isinstance(entry, Mapping):
        raise ConfigurationError(
            f"{format_value(entry)} is not a set of options. Write 'key: value' lines, "
            f"with keys from {', '.join(parsers)}."
        )
    options: dict[str, Any] = {}
    for key, value in entry.items():
        name = normalize_key(key)
        if name not in parsers:
            raise ConfigurationError(
                f"{key!r} is not a key here. {format_suggestion(name, parsers)}"
            )
        if name in options:
            raise ConfigurationError(f"{name} is set twice. Remove one.")
        if value is not None:
            with prefix_error_location(key):
                options[name] = parsers[name](value)
    return options
