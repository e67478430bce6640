"""The `JOBKIT_` keys of a Flask config, validated and with defaults applied."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

from jobkit.config import values
from jobkit.config.cron.zones import find_zone
from jobkit.config.durations import parse_duration, parse_interval
from jobkit.config.error_messages import find_closest_match, format_value, prefix_error_location
from jobkit.errors import ConfigurationError
from jobkit.utils.logging import logger

ADAPTER_NAMES = ("solid", "test", "inline", "async", "celery", "rq")
_PREFIX = "JOBKIT_"


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """One app's settings. Durations are seconds, and a `keep_` of None means forever."""

    # These three are excluded from the repr because they can contain passwords.
    queue_adapter: str | object = field(default="solid", repr=False)
    database_uri: str | None = field(default=None, repr=False)
    broker_url: str | None = field(default=None, repr=False)
    run_worker: bool = False
    env: str | None = None
    config_dir: Path
    imports: tuple[str, ...] = ()
    queue_prefix: str = ""
    timezone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    keep_finished_for: float | None = 86400.0
    keep_failed_for: float | None = None
    shutdown_timeout: float = 25.0
    alive_threshold: float = 30.0
    filter_arguments: tuple[str, ...] | None = None  # None selects `utils.secret_names`.
    debug: bool = False
    testing: bool = False

    @classmethod
    def read(cls, config: Mapping[str, Any], *, root: Path) -> Self:
        """Read a Flask config. `root` contains the app's top-level package or module."""
        debug, testing = _parse_debug(config.get("DEBUG")), _parse_testing(config.get("TESTING"))
        options: dict[str, Any] = {
            "queue_adapter": "test" if testing else "solid",
            "run_worker": debug,
            "env": _get_default_env(debug=debug, testing=testing),
            "config_dir": "config",
        } | _parse_config(merge_environment(config))
        _warn_about_unused_variables(config)
        options["config_dir"] = root / options["config_dir"]

        if options["queue_adapter"] in ("celery", "rq") and "broker_url" not in options:
            raise ConfigurationError(
                f"The {options['queue_adapter']} adapter needs a broker. Set JOBKIT_BROKER_URL."
            )
        return cls(**options, debug=debug, testing=testing)


def merge_environment(config: Mapping[str, Any]) -> dict[str, Any]:
    """Fill unset keys from environment variables of the same name, except in tests."""
    variables = {} if config.get("TESTING") else _get_variables()
    return dict(config) | {
        key: value
        for key, value in variables.items()
        if key.removeprefix(_PREFIX).lower() in _PARSERS and config.get(key) in (None, "")
    }


def _get_variables() -> dict[str, str]:
    # JOBKIT_ENV has its own precedence.
    return {
        key: value
        for key, value in os.environ.items()
        if key.startswith(_PREFIX) and key.isupper() and key != "JOBKIT_ENV" and value
    }


def _warn_about_unused_variables(config: Mapping[str, Any]) -> None:
    merged = merge_environment(config)
    for key, value in _get_variables().items():
        name = key.removeprefix(_PREFIX).lower()
        if name not in _PARSERS:
            # The app may copy a variable of its own to a setting.
            match = find_closest_match(name, _PARSERS, cutoff=0.7)
            if not match or merged.get(_PREFIX + match.upper()):
                continue
            reason = f"it is not a setting. {_suggest_key(name)}"
        elif merged.get(key) in (None, ""):
            reason = "TESTING is on."
        elif not _are_equivalent(_PARSERS[name], merged[key], value):
            reason = "the app's config sets another value."
        else:
            continue
        logger.warning("The environment variable %s is not used: %s", key, reason)


def _are_equivalent(parse: values.Parser, first: object, second: object) -> bool:
    try:
        return bool(parse(first) == parse(second))
    except ConfigurationError:
        return False


def normalize_adapter_name(text: str) -> str:
    """Return a built-in adapter's name in lower case, or a `module:Class` path unchanged."""
    name = text.strip()
    if name.lower() in ADAPTER_NAMES:
        return name.lower()
    if re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
        return name
    match = find_closest_match(name.lower(), ADAPTER_NAMES)
    suggestion = f"Did you mean {match}? " if match else ""
    raise ConfigurationError(
        f"{format_value(text)} is not a queue adapter. {suggestion}"
        f"Use one of {', '.join(ADAPTER_NAMES)}, or a 'module:Class' path."
    )


def _parse_config(config: Mapping[str, Any]) -> dict[str, Any]:
    options = {}
    for key, value in config.items():
        if not (isinstance(key, str) and key.upper().startswith(_PREFIX)):
            continue
        name = key[len(_PREFIX) :].lower()
        if name not in _PARSERS or not key.isupper():
            raise ConfigurationError(f"{key} is not a setting. {_suggest_key(name)}")
        # `os.environ.get()` returns None or "" for an unset variable. Only a retention can be None.
        if value == "" or (value is None and _PARSERS[name] is not _parse_retention):
            continue
        with prefix_error_location(key):
            options[name] = _PARSERS[name](value)
    return options


def _suggest_key(name: str) -> str:
    # Compared without the prefix, which would make any two keys look alike.
    if match := find_closest_match(name, _PARSERS):
        return f"Did you mean {_PREFIX}{match.upper()}?"
    return f"Use one of {', '.join(_PREFIX + known.upper() for known in _PARSERS)}."


def _parse_testing(value: object) -> bool:
    if value and value is not True:
        raise ConfigurationError(
            f"TESTING is {format_value(value)}, which is truthy, and jobs never run under "
            "the test adapter. Set it to the boolean True or False."
        )
    return value is True


def _parse_debug(value: object) -> bool:
    if isinstance(value, str) and value.strip().lower() in values.FALSE_WORDS:
        raise ConfigurationError(
            f"DEBUG is the string {value!r}, which is truthy. Set it to the boolean False."
        )
    return bool(value)


def _get_default_env(*, debug: bool, testing: bool) -> str | None:
    if testing:
        return "test"
    return "development" if debug else os.environ.get("JOBKIT_ENV", "").strip() or None


def _parse_adapter(value: object) -> object:
    if isinstance(value, str):
        return normalize_adapter_name(value)
    if isinstance(value, type):
        raise ConfigurationError(f"{value.__name__} is a class. Pass {value.__name__}(...).")
    if isinstance(value, int | float | bytes | list | tuple | dict):
        raise ConfigurationError(f"{format_value(value)} is not a queue adapter, such as solid.")
    return value


def _parse_url(value: object) -> str:
    if render := getattr(value, "render_as_string", None):  # SQLAlchemy's URL object
        value = render(hide_password=False)
    if not isinstance(value, str) or not re.match(r"\s*[\w+.-]+://", value):
        raise ConfigurationError("the value is not a URL. Write scheme://user:password@host/name.")
    return value.strip()


def _parse_directory(value: object) -> Path:
    path = value if isinstance(value, os.PathLike) else values.parse_string(value)
    return Path(path).expanduser()


def _parse_packages(value: object) -> tuple[str, ...]:
    packages = values.parse_name_list(value)
    for name in packages:
        if not all(part.isidentifier() for part in name.split(".")):
            raise ConfigurationError(
                f"{format_value(name)} is not an import name. Write one like billing.jobs."
            )
    return packages


def _parse_zone(value: object) -> ZoneInfo:
    if isinstance(value, ZoneInfo):
        return value
    if "://" in str(value):
        raise ConfigurationError("a URL is not a time zone. Use a name such as Europe/Berlin.")
    return find_zone(str(value).strip())


def _parse_retention(value: object) -> float | None:
    if value is None or str(value).lower().replace(" ", "") == "forever":
        return None
    return parse_duration(value)


_PARSERS: dict[str, values.Parser] = {
    "queue_adapter": _parse_adapter,
    "database_uri": _parse_url,
    "broker_url": _parse_url,
    "run_worker": values.parse_bool,
    "env": values.parse_string,
    "config_dir": _parse_directory,
    "imports": _parse_packages,
    "queue_prefix": values.parse_string,
    "timezone": _parse_zone,
    "keep_finished_for": _parse_retention,
    "keep_failed_for": _parse_retention,
    "shutdown_timeout": parse_duration,
    "alive_threshold": parse_interval,
    "filter_arguments": lambda value: tuple(name.lower() for name in values.parse_name_list(value)),
}
