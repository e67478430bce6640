"""Selects one environment's section of a config file."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jobkit.config.error_messages import prefix_error_location
from jobkit.config.values import normalize_key
from jobkit.config.yaml_file import load_document
from jobkit.errors import ConfigurationError

logger = logging.getLogger("jobkit")

_DEFAULT_SECTION = "default"
_LOCAL_ENVIRONMENTS = ("development", "test")


def load_section[T](
    path: Path,
    env: str | None,
    *,
    parse: Callable[[Mapping[str, Any]], T],
    is_section: Callable[[str, object], bool],
    is_fragment: Callable[[str, object], bool],
) -> T:
    """Apply `parse` to the section for `env`, or to the whole file if it has no sections.

    `is_section` identifies an environment's section among the top-level entries. `is_fragment`
    identifies an incomplete entry, which is skipped if an alias refers to it.
    """
    with prefix_error_location(path):
        document = load_document(path)
        entries = {
            key: value
            for key, value in document.entries.items()
            if not (key in document.aliased_keys and is_fragment(key, value))
        }
        nonempty_keys = [key for key, value in entries.items() if value not in (None, {}, [])]
        sections = [key for key in nonempty_keys if is_section(key, entries[key])]
        other_keys = [key for key in nonempty_keys if key not in sections]

        if not nonempty_keys:
            return parse({})
        if not other_keys:
            return _select_section(_parse_sections(entries, parse), env, path, default=parse({}))
        if unaliased := [key for key in sections if key not in document.aliased_keys]:
            raise ConfigurationError(
                f"{other_keys[0]!r} is outside the environment sections, such as {unaliased[0]!r}. "
                f"Indent it under one of them, or under '{_DEFAULT_SECTION}:'."
            )
        return parse({key: value for key, value in entries.items() if key not in sections})


def _parse_sections[T](
    sections: Mapping[str, Any], parse: Callable[[Mapping[str, Any]], T]
) -> dict[str, T]:
    """Parse every section, so that an error in production's is reported before the deploy."""
    results: dict[str, T] = {}
    for name, section in sections.items():
        with prefix_error_location(name):
            if normalize_key(name) in results:
                raise ConfigurationError("this section appears twice. Merge the two.")
            results[normalize_key(name)] = parse(section or {})
    return results


def _select_section[T](sections: Mapping[str, T], env: str | None, path: Path, *, default: T) -> T:
    environments = ", ".join(name for name in sections if name != _DEFAULT_SECTION)
    fallback = sections.get(_DEFAULT_SECTION, default)
    if env is None and all(section == fallback for section in sections.values()):
        return fallback  # Rails generates identical sections, so the environment does not matter.
    if env is None:
        raise ConfigurationError(
            f"it has sections for {environments}, and no environment is set. "
            "Set JOBKIT_ENV, or pass --env."
        )
    for name in (normalize_key(env), _DEFAULT_SECTION):
        if name in sections:
            return sections[name]
    if normalize_key(env) not in _LOCAL_ENVIRONMENTS:
        logger.warning("%s is not used: it has sections for %s, not %s", path, environments, env)
    return default
