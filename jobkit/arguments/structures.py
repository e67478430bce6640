"""Classes with named fields. Each instance is stored as its class name and a dict of its fields.

Loading runs no constructor, validator or converter: the stored fields already reflect them.
Third-party classes are recognized by their attributes, so that no library is imported.
"""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import msgspec

from jobkit.errors import DeserializationError

type Fields = dict[str, Any]


class Structure(NamedTuple):
    matches: Callable[[Any], bool]
    get_fields: Callable[[Any], Fields]
    build: Callable[[Any, Fields], object]


def find_structure_tag(cls: type) -> str | None:
    return next((tag for tag, structure in STRUCTURES.items() if structure.matches(cls)), None)


def _get_attributes(value: object, names: Iterable[str]) -> Fields:
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _build_new_field_error(cls: type, name: str) -> DeserializationError:
    return DeserializationError(f"{cls.__name__} has gained the field {name!r}. Give it a default.")


def _build_dataclass(cls: Any, stored: Fields) -> object:
    instance = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in stored:
            object.__setattr__(instance, field.name, stored[field.name])
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(instance, field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(instance, field.name, field.default_factory())
        elif field.init:
            raise _build_new_field_error(cls, field.name)
    return instance


def _build_named_tuple(cls: Any, stored: Fields) -> object:
    fields = cls._field_defaults | stored
    if missing_names := [name for name in cls._fields if name not in fields]:
        raise _build_new_field_error(cls, missing_names[0])
    return tuple.__new__(cls, [fields[name] for name in cls._fields])


def _build_attrs(cls: Any, stored: Fields) -> object:
    attr, instance = sys.modules["attr"], cls.__new__(cls)
    for field in cls.__attrs_attrs__:
        value = stored.get(field.name, field.default)
        if isinstance(value, attr.Factory):
            value = value.factory(instance) if value.takes_self else value.factory()
        if value is not attr.NOTHING:
            object.__setattr__(instance, field.name, value)
        elif field.init:
            raise _build_new_field_error(cls, field.name)
    # `cache_hash=True` reads an attribute that only `__init__` sets.
    for name in getattr(getattr(cls.__hash__, "__code__", None), "co_names", ()):
        if name.endswith("_cached_hash"):
            object.__setattr__(instance, name, None)
    return instance


def _build_struct(cls: Any, stored: Fields) -> object:
    fields = {name: stored[name] for name in cls.__struct_fields__ if name in stored}
    try:
        if not hasattr(cls, "__post_init__"):
            return cls(**fields)
        instance = _create_subclass_without_post_init(cls)(**fields)
    except TypeError as error:
        raise DeserializationError(
            f"{cls.__name__} has gained a field. Give it a default. {error}"
        ) from None
    vars(object)["__class__"].__set__(instance, cls)  # A frozen struct rejects `setattr`.
    return instance


@cache
def _create_subclass_without_post_init(cls: Any) -> Any:
    """A struct has no `__new__`, so this is the only way to skip its `__post_init__`."""
    return type(cls)(f"Stored{cls.__name__}", (cls,), {"__post_init__": lambda self: None})


def _get_pydantic_fields(model: Any) -> Fields:
    # `__getstate__` would include the values of cached properties.
    fields = {name: v for name, v in vars(model).items() if name in model.__pydantic_fields__}
    state = {
        "$unset": sorted(fields.keys() - model.model_fields_set),
        "$extra": model.model_extra,
        "$private": model.__pydantic_private__,
    }
    return fields | {name: value for name, value in state.items() if value}


def _build_pydantic(cls: Any, stored: Fields) -> object:
    fields: Fields = {}
    for name, field in cls.__pydantic_fields__.items():
        if name in stored:
            fields[name] = stored[name]
        elif field.is_required():
            raise _build_new_field_error(cls, name)
        else:
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    extra = stored.get("$extra", {}) if cls.model_config.get("extra") == "allow" else None
    private, undefined = stored.get("$private", {}), sys.modules["pydantic_core"].PydanticUndefined
    for name, attribute in cls.__private_attributes__.items():
        if name not in private:
            default = attribute.get_default(call_default_factory=True, validated_data=fields)
            private |= {} if default is undefined else {name: default}
    fields_set = (fields.keys() & stored.keys()).difference(stored.get("$unset", ()))
    model = cls.__new__(cls)
    model.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": fields_set.union(extra or ()),
            "__pydantic_extra__": extra,
            "__pydantic_private__": None,
        }
    )
    if cls.__private_attributes__:  # A root model's `__setstate__` ignores them.
        object.__setattr__(model, "__pydantic_private__", private)
    return model


def _is_pydantic_class(cls: type, attribute: str) -> bool:
    modules = (base.__module__ for base in cls.__mro__)
    return hasattr(cls, attribute) and any(name.startswith("pydantic") for name in modules)


STRUCTURES = {
    "dataclass": Structure(
        dataclasses.is_dataclass,
        lambda value: _get_attributes(value, (field.name for field in dataclasses.fields(value))),
        _build_dataclass,
    ),
    "namedtuple": Structure(
        lambda cls: issubclass(cls, tuple) and hasattr(cls, "_field_defaults"),
        lambda value: dict(zip(value._fields, value, strict=True)),
        _build_named_tuple,
    ),
    "attrs": Structure(
        lambda cls: hasattr(cls, "__attrs_attrs__"),
        lambda value: _get_attributes(value, (field.name for field in value.__attrs_attrs__)),
        _build_attrs,
    ),
    "struct": Structure(
        lambda cls: issubclass(cls, msgspec.Struct), msgspec.structs.asdict, _build_struct
    ),
    "pydantic": Structure(
        lambda cls: _is_pydantic_class(cls, "model_fields_set"),
        _get_pydantic_fields,
        _build_pydantic,
    ),
    "pydantic_url": Structure(
        lambda cls: _is_pydantic_class(cls, "unicode_string"),
        lambda url: {"url": str(url)},
        lambda cls, stored: cls(stored["url"]),
    ),
    # The default `JOBKIT_FILTER_ARGUMENTS` masks the field "secret".
    "pydantic_secret": Structure(
        lambda cls: _is_pydantic_class(cls, "get_secret_value"),
        lambda secret: {"secret": secret.get_secret_value()},
        lambda cls, stored: cls(stored["secret"]),
    ),
}
