"""Builds a `Search` from a Python value, or from text that an operator typed."""

import math
import re
from dataclasses import replace
from typing import Any

import msgspec

from jobkit.adapters.stored import get_store
from jobkit.arguments.dumping import dump_value
from jobkit.core.app_state import AppState
from jobkit.orm.records import is_model
from jobkit.store.queries.search import Search, list_leaves
from jobkit.store.signatures import format_reference
from jobkit.utils.class_names import list_all_classes
from jobkit.utils.text import replace_unstorable_characters

# `Order:7`, or `Order(7)` as job lists show it.
_REFERENCE = re.compile(r"(?P<model>\w+)(?::(?P<key>\S.*)|\('?(?P<shown_key>[^']+)'?\))")


def build_value_search(app_state: AppState, value: object) -> Search:
    """Match a record, its text form such as `Order:7`, or a scalar of the same type."""
    if isinstance(value, str):
        return _build_string_search(app_state, replace_unstorable_characters(value))
    stored = msgspec.json.decode(dump_value(value, "the argument to search for"))
    if [*list_leaves(stored)] != [stored]:
        raise TypeError(
            f"argument= takes a record or a scalar, not a {type(value).__name__}. "
            "Pass one of its items."
        )
    if isinstance(stored, dict) and stored["$type"] == "record":
        return _create_search(app_state, reference=format_reference(stored))
    return _create_search(app_state, values=(stored,))


def build_argument_search(app_state: AppState, text: str) -> Search:
    """Like `build_value_search`, but `7` matches both the number and the string."""
    search = build_value_search(app_state, text.strip())
    try:
        scalar: Any = msgspec.json.decode(text, type=bool | int | float | str)
    except ValueError:
        return search
    is_storable = isinstance(scalar, str) or (abs(scalar) < 2**63 and math.isfinite(scalar))
    return replace(search, values=(scalar,)) if is_storable else search


def build_message_search(app_state: AppState, text: str) -> Search:
    return _create_search(app_state, message=replace_unstorable_characters(text))


def build_general_search(app_state: AppState, text: str) -> Search:
    """Match a record, or else an argument or an error message."""
    search = build_argument_search(app_state, text)
    return search if search.is_indexed else replace(search, message=search.text)


def _create_search(app_state: AppState, **terms: Any) -> Search:
    # A broker's failures are searched too, and its app may have no store.
    def escape(text: str) -> str:
        return get_store(app_state).escape_json(text)

    return Search(masker=app_state.masker, escape=escape, **terms)


def _build_string_search(app_state: AppState, text: str) -> Search:
    match = _REFERENCE.fullmatch(text)
    reference = match and f"{match['model']}:{match['key'] or match['shown_key']}"
    # Only a record search has an index, so text that names a model means nothing else.
    is_record = match and _is_model_name(match["model"])
    return _create_search(app_state, reference=reference, text=None if is_record else text)


def _is_model_name(name: str) -> bool:
    return any(cls.__name__ == name and is_model(cls) for cls in list_all_classes())
