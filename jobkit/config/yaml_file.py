"""Loads a YAML file, with specific error messages for common syntax errors."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import yaml
from yaml.reader import Reader

from jobkit.config.erb import ErbTemplate
from jobkit.config.error_messages import format_value
from jobkit.errors import ConfigurationError

# YAML 1.1 reads 9:30 as 570 and 010 as 8. Such scalars are kept as strings.
_MISREAD_AS_NUMBER = re.compile(r"[-+]?(0\d+|\d+(:\d+)+(\.\d*)?)")
_CURLY_QUOTED = re.compile("[\u2018\u201c\u201e].*[\u2019\u201c\u201d]")
_NO_BREAK_SEPARATOR = re.compile(r"(-|\w+:)?\N{NO-BREAK SPACE}")
_STRING_TAG = "tag:yaml.org,2002:str"
_MERGE_TAG = "tag:yaml.org,2002:merge"
_BOOL_TAG = "tag:yaml.org,2002:bool"


@dataclass(frozen=True, slots=True)
class Document:
    """The top level of a YAML file."""

    entries: dict[str, Any]
    aliased_keys: frozenset[str] = frozenset()
    """The keys whose values an alias refers to."""


def load_document(path: Path) -> Document:
    """Load `path`. A file that is missing or holds only comments has no entries."""
    try:
        source = path.read_bytes()
    except FileNotFoundError:
        return Document({})
    except OSError as error:
        raise ConfigurationError(f"it cannot be read: {error.strerror}.") from None

    try:
        text = Reader(source).prefix(len(source)).removesuffix("\0")  # Decodes as YAML specifies.
        return _Loader(ErbTemplate(text)).load_document()
    except yaml.MarkedYAMLError as error:
        raise ConfigurationError(_format_yaml_error(error)) from None
    except yaml.YAMLError:
        raise ConfigurationError("it is not plain UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise ConfigurationError(f"a date or number is wrong ({error}). Fix or quote it.") from None


class _Loader(yaml.SafeLoader):
    def __init__(self, template: ErbTemplate) -> None:
        super().__init__(template.text)
        self._template = template
        self._aliased: set[yaml.Node] = set()

    def load_document(self) -> Document:
        root = self.get_single_node()
        content = None if root is None else self.construct_document(root)
        if root is None or content is None:
            return Document({})
        if not isinstance(content, dict):
            raise ConfigurationError(f"it holds {format_value(content)}. Write 'key: value' lines.")
        aliased_keys = frozenset(key.value for key, value in root.value if value in self._aliased)
        return Document({str(key): value for key, value in content.items()}, aliased_keys)

    @override
    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias:
            self._aliased.add(node)
        elif isinstance(node, yaml.MappingNode):
            _check_keys(node)
        elif isinstance(node, yaml.ScalarNode):
            _check_pasted_characters(node)
            self._substitute_erb(node)
            if _MISREAD_AS_NUMBER.fullmatch(node.value):
                node.tag = _STRING_TAG
        return node

    def _substitute_erb(self, node: yaml.ScalarNode) -> None:
        value = self._template.substitute(node.value)
        if value != node.value and not node.style:  # Unquoted, so it may be a number or null.
            if value.startswith("["):
                raise ConfigurationError(
                    f"line {node.start_mark.line + 1}: the variable's value is read as one string, "
                    "not as a YAML list. Separate queue names with commas and no brackets."
                )
            tag = self.resolve(yaml.ScalarNode, value, (True, False))
            node.tag = tag if tag.endswith((":int", ":float", ":bool", ":null")) else _STRING_TAG
        node.value = value


def _check_pasted_characters(node: yaml.ScalarNode) -> None:
    """Reject typographic characters that YAML would keep as part of an unquoted value."""
    if node.style:
        return
    line = node.start_mark.line + 1
    if _CURLY_QUOTED.fullmatch(node.value):
        raise ConfigurationError(f'line {line}: replace the curly quotes with straight ones (").')
    if _NO_BREAK_SEPARATOR.match(node.value):
        raise ConfigurationError(f"Replace the no-break space on line {line} with a plain one.")


def _check_keys(mapping: yaml.MappingNode) -> None:
    """Reject a duplicate key, which would silently replace the first, and keep `on:` a string."""
    line_by_key: dict[str, int] = {}
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode) or key.tag == _MERGE_TAG:
            continue
        if key.tag == _BOOL_TAG:
            key.tag = _STRING_TAG
        line = key.start_mark.line + 1
        if key.value in line_by_key:
            raise ConfigurationError(
                f"line {line}: {key.value!r} is already set on line {line_by_key[key.value]}. "
                "Remove or rename one."
            )
        line_by_key[key.value] = line


def _format_yaml_error(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    problem = ", ".join(part for part in (error.context, error.problem) if part)
    if mark is None or mark.buffer is None:
        return f"{problem}."

    character = mark.buffer[mark.pointer :][:1]
    if character == "\t":
        message = "YAML does not allow a tab here. Use spaces."
    elif "alias" in problem:
        message = 'a bare * refers to an &anchor, and none matches. Quote the value, as in "*".'
    elif character == "@":
        message = 'a value cannot start with a bare @. Quote it, as in "@daily".'
    elif "constructor for the tag" in problem:
        message = "tags (!name) are not supported. Write a plain value."
    elif "single document" in problem:
        message = "a second document starts here. Remove the --- line."
    elif character == "`":
        message = "a value cannot start with a bare `. Quote it, or remove a pasted ``` line."
    elif (space_index := mark.buffer.find("\N{NO-BREAK SPACE}", 0, mark.pointer)) >= 0:
        line = mark.buffer.count("\n", 0, space_index) + 1
        message = f"{problem}. Replace the no-break space on line {line} with a plain one."
    else:
        message = f"{problem}. Check the indentation, colons and quotes."
    return f"line {mark.line + 1}: {message}"
