"""Formats the location, the value and the suggestion in a configuration error."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches

from jobkit.errors import ConfigurationError

_MAX_VALUE_LENGTH = 60


@contextmanager
def prefix_error_location(location: object) -> Iterator[None]:
    """Prefix any `ConfigurationError` from the block with `location`, a file or a key."""
    try:
        yield
    except ConfigurationError as error:
        raise ConfigurationError(f"{location}: {error}") from None


def find_closest_match(word: str, choices: Collection[str], cutoff: float = 0.6) -> str | None:
    """Return the choice of which `word` is a likely misspelling."""
    return next(iter(get_close_matches(word, choices, n=1, cutoff=cutoff)), None)


def format_suggestion(word: str, choices: Collection[str]) -> str:
    """Suggest the closest choice, or list all of them."""
    match = find_closest_match(word, choices)
    return f"Did you mean {match}?" if match else f"Use one of {', '.join(choices)}."


def format_value(value: object) -> str:
    """Describe `value` briefly. A URL is never included, since it may contain a password."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple | set):
        return "a list"
    text = repr(value)
    if "://" in text:
        return "a URL"
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..."
