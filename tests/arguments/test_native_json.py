import math
from collections import OrderedDict
from enum import IntEnum, StrEnum

import pytest

from jobkit.arguments.native_json import measure_native_json

Key = StrEnum("Key", ["sku"])
Size = IntEnum("Size", ["small"])
ROWS = [{"sku": "é", "count": 2**63 - 1, "price": 0.5, "tags": [None, True, {}]}] * 20


def test_plain_data_is_native():
    assert measure_native_json(ROWS, 64, 10_000) > 0


@pytest.mark.parametrize(
    "row",
    [
        {Key.sku: 1},
        {1: 1},
        {"$type": 1},
        {"\ud800": 1},
        OrderedDict(),
        *([item] for item in (Size.small, Key.sku, (), math.nan, -math.inf, 2**63, "\ud800")),
    ],
    ids=ascii,
)
def test_one_value_that_needs_a_tag_is_found(row):
    assert measure_native_json([*ROWS, row], 64, 10_000) is None
