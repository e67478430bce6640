"""The types that JSON lacks. Each is stored as `{"$type": tag, "value": ...}`."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
)
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from jobkit.utils.class_names import get_dotted_name

TYPE_KEY = "$type"


class Serializer(NamedTuple):
    tag: str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


by_type: dict[type, Serializer] = {}
by_tag: dict[str, Serializer] = {}
# Only user-registered serializers also apply to subclasses.
registered: dict[type, Serializer] = {}


def register_serializer[T](
    cls: type[T], dump: Callable[[T], Any], load: Callable[[Any], T]
) -> None:
    """Let instances of `cls` be job arguments.

    `dump` converts an instance to any value that jobkit can store, and `load` is its inverse.
    Register in a module that both the web process and the worker import.
    """
    registered[cls] = _register(cls, get_dotted_name(cls), dump, load)


def _register(
    cls: type, tag: str, dump: Callable[[Any], Any], load: Callable[[Any], Any]
) -> Serializer:
    by_type[cls] = by_tag[tag] = serializer = Serializer(tag, dump, load)
    return serializer


def _dump_temporal(value: datetime | time) -> Any:
    zone = value.tzinfo
    if type(zone).__module__.startswith("pydantic_core"):  # The fixed offset of a parsed time.
        value = value.replace(tzinfo=(zone := timezone(value.utcoffset() or timedelta())))
    if not value.fold and (zone is None or type(zone) is timezone):
        return value.isoformat()
    return {"at": value.replace(tzinfo=None).isoformat(), "zone": zone, "fold": value.fold}


def _make_temporal_loader(cls: type[datetime | time]) -> Callable[[Any], datetime | time]:
    def load(value: Any) -> datetime | time:
        if isinstance(value, str):
            return cls.fromisoformat(value)
        zone: tzinfo | None = value["zone"]
        return cls.fromisoformat(value["at"]).replace(tzinfo=zone, fold=value["fold"])

    return load


def _get_zone_key(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise ValueError("a time zone read from a file has no name to store")
    return zone.key


_register(tuple, "tuple", list, tuple)
_register(set, "set", list, set)
_register(frozenset, "frozenset", list, frozenset)
_register(bytes, "bytes", lambda raw: b64encode(raw).decode(), b64decode)
_register(Decimal, "decimal", str, Decimal)
_register(UUID, "uuid", str, UUID)
_register(date, "date", date.isoformat, date.fromisoformat)
_register(time, "time", _dump_temporal, _make_temporal_loader(time))
_register(datetime, "datetime", _dump_temporal, _make_temporal_loader(datetime))
_register(
    timedelta, "timedelta", lambda d: [d.days, d.seconds, d.microseconds], lambda v: timedelta(*v)
)
_register(timezone, "offset", lambda zone: zone.utcoffset(None), timezone)
_register(ZoneInfo, "zone", _get_zone_key, ZoneInfo)
_register(range, "range", lambda r: [r.start, r.stop, r.step], lambda v: range(*v))
_register(type(Path()), "path", str, Path)
_register(PurePosixPath, "posix_path", str, PurePosixPath)
_register(PureWindowsPath, "windows_path", str, PureWindowsPath)
_register(msgspec.UnsetType, "unset", lambda _: None, lambda _: msgspec.UNSET)
for _cls in (IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network):
    _register(_cls, _cls.__name__, str, _cls)

# Values that JSON cannot represent: big integers, NaN, infinity, surrogates and non-string keys.
_register(int, "int", hex, lambda digits: int(digits, 16))
_register(float, "float", repr, float)
_register(
    str,
    "str",
    lambda text: text.encode("unicode_escape").decode(),
    lambda text: text.encode().decode("unicode_escape"),
)
by_tag["dict"] = Serializer("dict", dict.items, dict)
