"""Detects values that need no type tags, several times faster than a recursive traversal."""

import gc
import math
from typing import Any

from jobkit.arguments.serializers import TYPE_KEY

_JSON_TYPES: frozenset[type] = frozenset({list, dict, str, int, float, bool, type(None)})
# With this bound, the entry count limits the total size of the keys without a pass over them.
_MAX_KEY_LENGTH = 256


def measure_native_json(value: object, max_depth: int, max_size: int) -> int | None:
    """Return a lower bound of the JSON size, or None if `value` may need tags or exceed a limit.

    The traversal is breadth-first, so that each level's items are collected in C.
    """
    level, container_count, size = [value], 1, 0
    for depth in range(max_depth + 1):
        items = _group_by_type(level, container_count)
        if items is None or not _are_json_numbers(items[int], items[float]):
            return None
        containers = items[list] + items[dict]
        item_count = sum(map(len, containers))
        size += 2 * item_count + sum(map(len, items[str]))
        if size > max_size:
            return None
        keys = set().union(*items[dict])
        if TYPE_KEY in keys or not all(type(k) is str and len(k) <= _MAX_KEY_LENGTH for k in keys):
            return None
        if not (is_encodable("".join(items[str])) and is_encodable("".join(keys))):
            return None
        if not item_count:
            return size if not containers or depth < max_depth else None
        # A dict lists its keys among its referents unless each is exactly a `str`.
        level, container_count = gc.get_referents(*containers), len(containers)
        if len(level) != item_count:
            return None
    return None


def _group_by_type(level: list[Any], container_count: int) -> dict[type, list[Any]] | None:
    """Return None if a type is not JSON's. Rows are split into columns, which need no filtering."""
    column_count, remainder = divmod(len(level), container_count)
    if remainder or column_count > container_count:
        column_count = 1
    items: dict[type, list[Any]] = {cls: [] for cls in _JSON_TYPES}
    for index in range(column_count):
        column = level[index::column_count]
        types = set(map(type, column))
        if not types <= _JSON_TYPES:
            return None
        for cls in types:
            items[cls] += column if len(types) == 1 else [v for v in column if type(v) is cls]
    return items


def _are_json_numbers(ints: list[int], floats: list[float]) -> bool:
    # The sum is not finite if any term is not.
    return max(map(abs, ints), default=0) < 2**63 and math.isfinite(sum(floats))


def is_encodable(text: str) -> bool:
    """Whether `text` has no lone surrogate."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
