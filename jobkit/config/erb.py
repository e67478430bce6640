"""Reads the environment lookups in a Rails config file's ERB tags, without evaluating code."""

import os
import re

from jobkit.config.error_messages import format_value
from jobkit.errors import ConfigurationError

_TAG = re.compile(r"<%(.*?)-?%>")
# Private-use characters, which YAML reads as part of a scalar.
_PLACEHOLDER = re.compile("\ue000(\\d+)\ue001")
_TOKEN = re.compile(
    r"""ENV\.fetch[( ]\s*["'](?P<required>\w+)["']
    | ENV\[\s*["'](?P<optional>\w+)["']\s*\]
    | (?P<number>-?\d[\d_]*(?:\.\d+)?|true|false)
    | "(?P<double_quoted>[^"\\#]*)" | '(?P<single_quoted>[^'\\]*)'
    | [\s(){},] | \|\| | &?\.(?:to_[ifs]|presence) | Integer | Float | nil""",
    re.VERBOSE,
)


class ErbTemplate:
    """Tags are substituted after parsing, so a variable's value cannot alter the YAML around it."""

    def __init__(self, source: str) -> None:
        self._tags: list[tuple[int, str]] = []
        lines = enumerate(source.split("\n"), start=1)
        #: The source, with a placeholder for each tag.
        self.text = "\n".join(self._replace_tags(line, number) for number, line in lines)

    def substitute(self, scalar: str) -> str:
        return _PLACEHOLDER.sub(lambda match: _evaluate(*self._tags[int(match[1])]), scalar)

    def _replace_tags(self, line: str, line_number: int) -> str:
        def replace_tag(tag: re.Match[str]) -> str:
            code = tag[1]
            if code.startswith("#"):
                return ""
            if not code.startswith("="):
                raise _build_unsupported_error(line_number, code)
            self._tags.append((line_number, code[1:]))
            return f"\ue000{len(self._tags) - 1}\ue001"

        if line.lstrip("\ufeff \t").startswith("#"):
            return line
        line = _TAG.sub(replace_tag, line)
        if "<%" in line.partition("#")[0]:
            raise _build_unsupported_error(line_number, line.partition("<%")[2])
        return line


def _evaluate(line_number: int, code: str) -> str:
    """Every accepted form lists alternatives, so its value is the first one that is set."""
    if _TOKEN.sub("", code):
        raise _build_unsupported_error(line_number, code)
    required_name = None
    for token in _TOKEN.finditer(code):
        if name := token["required"] or token["optional"]:
            required_name = token["required"]
            if value := os.environ.get(name, "").strip():
                return value
        elif token.lastgroup:
            return token[token.lastgroup]
        elif token[0] == "nil":
            required_name = None
    if required_name:
        raise ConfigurationError(
            f"line {line_number}: the environment variable {required_name} is not set. "
            "Set it, or give ENV.fetch a default."
        )
    return ""


def _build_unsupported_error(line_number: int, code: str) -> ConfigurationError:
    return ConfigurationError(
        f"line {line_number}: ERB code is not evaluated, and {format_value(code.strip())} is not "
        'an environment lookup. Write the value itself, or <%= ENV.fetch("NAME", default) %>.'
    )
