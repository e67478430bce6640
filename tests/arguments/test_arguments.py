"""Arguments round-trip with equal value and type, or raise an error that names them."""

import dataclasses
import json
import math
import sys
import time as clock
from collections import OrderedDict, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum, auto
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markupsafe import Markup
from sqlalchemy import event
from werkzeug.local import LocalProxy

from jobkit import (
    DeserializationError,
    Job,
    RecordNotFound,
    SerializationError,
    perform_all_later,
    register_serializer,
    retry_on,
)
from jobkit.arguments import dump_value
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EchoJob, FailingJob
from tests.support.manual_worker import ManualWorker

BERLIN = ZoneInfo("Europe/Berlin")


class Colour(Enum):
    RED = (255, 0, 0)
    NONE = None


class Size(IntEnum):
    SMALL = 1


class Mode(StrEnum):
    FAST = auto()


class Access(Flag):
    READ = auto()
    WRITE = auto()


@dataclass(frozen=True, slots=True)
class Point:
    x: object
    y: object = 0


@dataclass
class Price:
    cents: int
    label: str = field(init=False)

    def __post_init__(self):
        self.cents *= 100
        self.label = f"{self.cents} cents"


class Money:
    def __init__(self, amount):
        self.amount = amount


register_serializer(Money, lambda money: money.amount, Money)


class ReceiveJob(Job):
    def perform(self, *values, **kwargs):
        received.append((values, kwargs))


@retry_on(ValueError, wait=0, jitter=0)
class EchoOnRetryJob(Job):
    keep_result = True

    def perform(self, value):
        if self.executions == 1:
            raise ValueError
        return value


received = []


@pytest.fixture
def environment(make_environment):
    received.clear()
    return make_environment(JOBKIT_QUEUE_ADAPTER="inline")


def round_trip(value):
    ReceiveJob.perform_later(value)
    (loaded,), _ = received.pop()
    return loaded


def to_comparable(value):
    """Return a form that compares equal only if types, zones, signs and digits all do."""
    match value:
        case dict():
            parts = [(to_comparable(key), to_comparable(item)) for key, item in value.items()]
        case list() | tuple():
            parts = [to_comparable(item) for item in value]
        case set() | frozenset():
            parts = sorted(repr(to_comparable(item)) for item in value)
        case Point():
            parts = [to_comparable(value.x), to_comparable(value.y)]
        case int():
            parts = hex(value)
        case _:
            parts = repr(value)
    return type(value), parts


zones = st.none() | st.sampled_from([UTC, BERLIN, timezone(-timedelta(hours=3, seconds=7))])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**80), 2**80),
    st.floats(),
    st.text(st.characters(exclude_categories=())),
    st.sampled_from(["$type", "value", "\0"]),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(timezones=zones),
    st.timedeltas(),
    st.builds(range, st.integers(), st.integers(), st.integers().filter(bool)),
    st.builds(Path, st.text()),
    st.sampled_from([*Colour, *Size, *Mode, Access.READ | Access.WRITE]),
)
keys = st.recursive(
    scalars, lambda inner: st.tuples(inner, inner) | st.frozensets(inner), max_leaves=3
)
values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.sets(keys),
        st.dictionaries(keys, inner),
        st.dictionaries(st.text(), inner),
        st.builds(Point, inner, inner),
    ),
    max_leaves=12,
)


@settings(max_examples=200)
@given(values)
def test_supported_values_round_trip_exactly(environment, value):
    assert to_comparable(round_trip(value)) == to_comparable(value)


@pytest.mark.parametrize(
    "value",
    [
        {1: "number", "1": "text", (1,): Decimal("1.10")},
        {"$type": "decimal", "value": "1"},
        [-0.0, 1.0, 1e300, math.inf, math.nan, Decimal("NaN")],
        [2**63 - 1, 2**63, -(2**63) - 1, 10**5000],
        "\ud800 lone, \0 and 🎉",
        [PurePosixPath("a/b"), PureWindowsPath("C:/a"), UUID(int=1), date.max, time(1, fold=1)],
        Price(3),
        b"\xff" * 700_000,
    ],
    ids=["keys", "tag", "floats", "ints", "text", "scalars", "post_init", "700 KB of bytes"],
)
def test_edge_case_values_round_trip_exactly(environment, value):
    assert to_comparable(round_trip(value)) == to_comparable(value)


def test_keyword_can_have_any_name(environment):
    kwargs = {"$type": "decimal", "value": "1", "cls": Decimal(1)}
    ReceiveJob.perform_later(**kwargs)
    assert received == [((), kwargs)]


def test_zone_microseconds_and_fold_survive_a_worker_in_another_zone(make_environment):
    environment = make_environment()
    timestamp = datetime(2026, 10, 25, 2, 30, 0, 123456, BERLIN, fold=1)
    job = EchoJob.perform_later(timestamp)
    environment.run_cli("work", "--drain", "--single-process", TZ="Asia/Tokyo")
    assert to_comparable(kit.find(job.job_id).result) == to_comparable(timestamp)


def test_large_integer_survives_a_delay_and_a_retry(database_environment):
    job = EchoOnRetryJob.set(wait=60).perform_later(2**63 + 1)
    database_environment.app_state.clock_offset = 61
    ManualWorker(database_environment).perform_due()
    record = kit.find(job.job_id)
    assert (record.result, record.executions) == (2**63 + 1, 2)


class HugeErrorJob(Job):
    def perform(self):
        raise ValueError("\0\ud800🎉" + "x" * 5_000_000)


def test_large_error_is_truncated_and_large_argument_is_not(database_environment):
    text = "é🎉'" * 128_000
    echo, failing = EchoJob.perform_later(text), HugeErrorJob.perform_later()
    ManualWorker(database_environment).perform_due()
    assert kit.find(echo.job_id).result == text
    (error,) = kit.find(failing.job_id).errors
    assert "🎉xxx" in error.message
    assert len(error.message) + len(error.traceback) < 20_000


def test_arguments_are_stored_as_readable_json(make_environment):
    make_environment()
    job = FailingJob.perform_later(Decimal("1.50"))
    stored = json.loads(kit.find(job.job_id).arguments)
    assert stored["args"] == [{"$type": "decimal", "value": "1.50"}]


def test_registered_type_round_trips(environment):
    money = round_trip(Money(Decimal("9.90")))
    assert (type(money), money.amount) == (Money, Decimal("9.90"))


def build_nested(levels, wrap=lambda inner: [inner]):
    value = 0
    for _ in range(levels):
        value = wrap(value)
    return value


def build_local_dataclass():
    @dataclass
    class Local: ...

    return Local()


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (object(), "does not know the type builtins.object"),
        ([{"deep": Fraction(1, 3)}], "register_serializer"),
        (Markup("<b>"), "markupsafe.Markup"),
        (OrderedDict(), "OrderedDict"),
        (namedtuple("Pair", "a")(1), "Pair"),
        (len, "does not know"),
        (build_local_dataclass(), "top level of a module"),
        (Account(), "in no session"),
    ],
)
def test_unserializable_value_error_names_argument_and_reason(environment, value, reason):
    with pytest.raises(SerializationError, match=f"argument 'password': .*{reason}"):
        FailingJob.perform_later("fine", value)
    assert environment.get_events() == []


@pytest.mark.parametrize(
    "wrap",
    [lambda v: [v], lambda v: (v,), lambda v: {1: v}, Point],
    ids=["list", "tuple", "dict", "dataclass"],
)
def test_nesting_depth_is_limited_to_64(environment, wrap):
    assert round_trip(build_nested(64, wrap)) == build_nested(64, wrap)
    with pytest.raises(SerializationError, match="deeper than 64 levels"):
        EchoJob.perform_later(build_nested(65, wrap))


def test_circular_reference_is_rejected(environment):
    value = []
    value.append(value)
    with pytest.raises(SerializationError, match="contains itself"):
        EchoJob.perform_later(value)


@pytest.mark.parametrize(
    "build_value",
    [
        lambda: "x" * 1_000_001,
        lambda: "é" * 600_000,
        lambda: bytes(50_000_000),
        lambda: [0] * 20_000_000,
        lambda: build_nested(60, lambda inner: [inner, inner]),
    ],
    ids=["ascii", "two bytes each", "bytes", "long", "2**60 items"],
)
def test_oversized_value_is_rejected_without_full_traversal(environment, build_value):
    started_at = clock.process_time()
    with pytest.raises(SerializationError, match=r"argument 'value'.* 1 MB"):
        EchoJob.perform_later(build_value())
    assert clock.process_time() - started_at < 5


class TestRecords:
    def test_pending_record_is_flushed_and_reloaded(self, environment):
        account = Account(name="before")
        db.session.add(account)
        ReceiveJob.perform_later({"owner": [account]})
        account.name = "after"
        db.session.commit()
        loaded = received[0][0][0]["owner"][0]
        assert loaded is not account
        assert (loaded.id, loaded.name) == (account.id, "after")

    def test_list_is_loaded_in_order_with_one_query(self, environment):
        accounts = [Account(id=number) for number in range(50, 0, -1)]
        db.session.add_all(accounts)
        db.session.commit()
        statements = []
        event.listen(db.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
        ReceiveJob.perform_later(accounts + accounts[:1])
        assert len(statements) == 1
        assert [account.id for account in received[0][0][0]] == [*range(50, 0, -1), 50]

    def test_string_primary_key_loads_its_record(self, environment):
        accounts = [Account(id="1"), Account(id="2")]
        db.session.add_all(accounts)
        ReceiveJob.perform_later(accounts)
        db.session.commit()
        assert [account.id for account in received[0][0][0]] == [1, 2]

    def test_local_proxy_is_serialized_as_its_record(self, environment):
        db.session.add(account := Account(id=7))
        db.session.commit()
        ReceiveJob.perform_later(LocalProxy(lambda: account))
        assert received[0][0][0].id == 7

    @pytest.mark.parametrize("count", [1, 3])
    def test_deleted_record_raises_record_not_found(self, environment, count):
        accounts = [Account(id=number + 1) for number in range(count)]
        db.session.add_all(accounts)
        db.session.commit()
        db.session.delete(accounts[-1])
        db.session.commit()
        with pytest.raises(RecordNotFound, match=f"Account {count} no longer exists"):
            ReceiveJob.perform_later(accounts)


class TestLoading:
    @pytest.mark.parametrize("tag", ["enum", "dataclass", "record"])
    @pytest.mark.parametrize("name", ["colorsys.Anything", "builtins.print", "builtins.list"])
    def test_loader_neither_imports_nor_calls_class_named_in_payload(
        self, environment, monkeypatch, tag, name
    ):
        monkeypatch.delitem(sys.modules, "colorsys", raising=False)
        with pytest.raises(DeserializationError, match="There is no"):
            environment.app_state.loader.load({"$type": tag, "class": name, "value": [1]})
        assert "colorsys" not in sys.modules

    def test_unknown_tag_error_suggests_register_serializer(self, environment):
        with pytest.raises(DeserializationError, match="register_serializer"):
            environment.app_state.loader.load({"$type": "shop.Gone", "value": 1})

    def test_new_dataclass_field_uses_its_default_or_raises(self, environment):
        stored = json.loads(dump_value(Point(1, 2), "a point"))
        del stored["value"]["y"]
        assert dataclasses.astuple(environment.app_state.loader.load(stored)) == (1, 0)
        del stored["value"]["x"]
        with pytest.raises(DeserializationError, match="gained the field 'x'"):
            environment.app_state.loader.load(stored)


def test_large_arguments_survive_a_bulk_enqueue(manual_worker):
    values = [[{"index": index, "note": "é\0'\"" * 20}] * 100 for index in range(3)]
    jobs = [EchoJob.set(wait=index).build(value) for index, value in enumerate(values)]

    perform_all_later(jobs)
    manual_worker.advance_clock(5)

    assert [kit.find(job.job_id).result for job in jobs] == values
