"""pydantic models, attrs classes, msgspec structs and named tuples as arguments."""

import json
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from enum import Enum
from functools import cached_property
from ipaddress import IPv4Address
from typing import Any, Literal, NamedTuple

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobkit import DeserializationError, SerializationError
from jobkit.arguments import dump_call, dump_value
from jobkit.errors import MissingDefinition
from tests.sample import Account, db

# Each class increments `count` on construction, so a second validation changes the value.


class Model(pydantic.BaseModel, extra="allow", arbitrary_types_allowed=True):
    content: Any = pydantic.Field(alias="Content")
    count: int
    note: str = pydantic.Field("", exclude=True)
    _origin: str = "default"

    @pydantic.field_validator("count")
    @classmethod
    def increment_count(cls, count):
        return count + 1

    @cached_property
    def connection(self):
        return object()


@attrs.frozen(cache_hash=True)
class Attrs:
    _content: Any = attrs.field(alias="source", hash=False)
    count: int = attrs.field(converter=lambda count: count + 1)
    note: str = attrs.Factory(str)


class Struct(msgspec.Struct, frozen=True, rename="pascal", kw_only=True, tag=True):
    content: Any
    count: int
    note: str = ""
    absent: int | msgspec.UnsetType = msgspec.UNSET

    def __post_init__(self):
        msgspec.structs.force_setattr(self, "count", self.count + 1)


class Pair(NamedTuple):
    content: Any
    count: int
    note: str = ""


class Page[T](pydantic.BaseModel):
    items: list[T]


class Tags(pydantic.RootModel[set[str]]):
    _origin: str = "default"


class Webhook(pydantic.BaseModel):
    url: pydantic.HttpUrl
    dsn: pydantic.PostgresDsn
    signing: pydantic.SecretStr
    address: IPv4Address
    sent_at: datetime


class Plan(Enum):
    FREE = "free"


BUILDERS = [
    lambda content, count: Model(Content=content, count=count),
    lambda content, count: Model(Content=content, count=count, note="set", other=(count,)),
    lambda content, count: Attrs(source=content, count=count),
    lambda content, count: Struct(content=content, count=count),
    Pair,
]


@pytest.fixture
def load(environment):
    return environment.app_state.loader.load


@pytest.fixture
def round_trip(load):
    return lambda value: load(json.loads(dump_value(value, "the value")))


@settings(max_examples=150)
@given(data=st.data())
def test_nested_structures_round_trip_with_their_records(round_trip, data):
    account = db.session.merge(Account(id=1))
    db.session.flush()
    leaves = (
        st.none() | st.text() | st.decimals(allow_nan=False) | st.sampled_from([account, *Plan])
    )
    value = data.draw(
        st.recursive(
            leaves,
            lambda inner: st.one_of(
                st.lists(inner, max_size=20),
                st.dictionaries(st.text(), inner, max_size=3),
                *(st.builds(build, inner, st.integers()) for build in BUILDERS),
            ),
            max_leaves=25,
        )
    )

    loaded = round_trip(value)

    assert loaded == value
    assert repr(loaded) == repr(value)


def test_pydantic_model_keeps_its_unset_fields_and_private_attributes(round_trip):
    model, tags = Model(Content=1, count=1, other=2), Tags({"a"})
    model._origin = tags._origin = "changed"
    assert model.connection

    loaded_model, loaded_tags = round_trip([model, tags])

    assert loaded_model.model_dump(exclude_unset=True) == {"content": 1, "count": 2, "other": 2}
    assert loaded_model.model_fields_set == model.model_fields_set
    assert (loaded_model._origin, loaded_tags) == ("changed", tags)


def test_cached_hash_is_recomputed(round_trip):
    assert round_trip({Attrs(1, 1)}) == {Attrs(1, 1)}


def test_generic_model_keeps_its_parameters(round_trip):
    page = Page[dict[str, Decimal | None]](items=[{"a": "1.5"}])
    loaded = round_trip(page)
    assert (type(loaded), loaded) == (type(page), page)

    with pytest.raises(SerializationError, match="Subclass the parametrized model"):
        round_trip(Page[Literal["a"]](items=[]))


def test_pydantic_field_types_round_trip_and_a_secret_is_masked(environment, round_trip):
    webhook = Webhook(
        url="https://example.com/hook",
        dsn="postgresql://db/shop",
        signing="hunter2-hunter2",
        address="192.0.2.1",
        sent_at="2027-01-05T10:00:00+02:00",
    )

    assert round_trip(webhook) == webhook
    stored = dump_call([webhook], ["webhook"], {}, {})
    assert "hunter2" not in environment.app_state.masker.format_arguments(stored)


@pytest.mark.parametrize("build", BUILDERS, ids=["model", "extra", "attrs", "struct", "pair"])
def test_new_field_takes_its_default_or_is_named_in_the_error(load, build):
    stored = json.loads(dump_value(build(1, 1), "the value"))
    del stored["value"]["note"]
    assert load(stored).note == ""
    del stored["value"]["count"]
    with pytest.raises(DeserializationError, match=r"gained .*'count'"):
        load(stored)


@pytest.mark.parametrize(
    "stored",
    [
        {"$type": "enum", "class": f"{__name__}.Plan", "value": "enterprise"},
        {"$type": "pydantic", "class": f"{__name__}.NewModel", "value": {}},
        {"$type": "attrs", "class": "subprocess.Popen", "value": {}},
        {"$type": "shop.NewType", "value": 1},
    ],
)
def test_value_from_a_newer_release_raises_missing_definition(load, stored):
    with pytest.raises(MissingDefinition):
        load(stored)


def test_optional_libraries_are_not_imported():
    script = """
import sys, jobkit.extension, jobkit.mailer
print({"pydantic", "attr", "flask_babel"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
