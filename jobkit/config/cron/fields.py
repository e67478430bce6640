"""Validates one cron field, and rewrites Fugit's extensions in the syntax that cronsim reads."""

import re
from typing import NamedTuple

from jobkit.config.cron.vocabulary import DAY_NUMBERS, MONTH_NUMBERS
from jobkit.errors import ConfigurationError

_TERM = re.compile(r"(?:(?P<first>\w+)(?:-(?P<last>\w+))?|\*?)(?:/(?P<step>\d+))?", re.ASCII)
_NTH_WEEKDAY = re.compile(r"(?P<day>\w+?)(?:#(?P<index>[1-5])|#-1|#last|#?l)")
_LAST_DAY_SPELLINGS = ("l", "last", "-1")


class Field(NamedTuple):
    name: str
    values: range
    names: dict[str, int]
    #: A value past `values` that equals the first one, as weekday 7 equals 0.
    wraparound: int | None = None

    def normalize(self, text: str) -> str:
        """Return "*", or a list of values. cronsim gives a meaning of its own to a leading `*`."""
        if text in ("*", "*/1"):
            return "*"
        return ",".join(
            str(item) for term in text.lower().split(",") for item in self._expand(term)
        )

    def _expand(self, term: str) -> list[int] | list[str]:
        if self is DAY and term in (*_LAST_DAY_SPELLINGS, "lw"):
            return ["lw" if term == "lw" else "l"]
        if self is WEEKDAY and (nth := _NTH_WEEKDAY.fullmatch(term)):
            day = self._parse_value(nth["day"])
            return [f"{day}#{nth['index']}" if nth["index"] else f"{day}l"]
        if term == "?":
            raise self._build_error(term, "Write *. Unlike Quartz, cron numbers Monday as 1.")
        if not term or not (match := _TERM.fullmatch(term)):
            raise self._build_error(term, "Write a value, a range (1-5) or a step (*/5).")
        step, size = int(match["step"] or 1), len(self.values)
        if match["step"] and match["first"] in (*_LAST_DAY_SPELLINGS, "lw"):
            raise ConfigurationError(f"{term!r} is not a step. Write one like '*/5' or '0-30/5'.")
        if not 0 < step <= size:
            raise ConfigurationError(
                f"the step of {term!r} does not fit the {self.name} field. Use at least 1 and at "
                f"most {size}, or a phrase such as 'every 90 minutes'."
            )
        first = self._parse_value(match["first"]) if match["first"] else self.values[0]
        if self is DAY and match["last"] in _LAST_DAY_SPELLINGS and step == 1:
            return [*map(str, range(first, self.values.stop)), "l"]
        if match["last"]:
            last = self._parse_value(match["last"])
        elif match["first"] and not match["step"]:
            last = first
        else:
            last = 7 if self is WEEKDAY and match["first"] else self.values[-1]
        # A descending range, such as 22-4, wraps around.
        values = range(first, last + 1 + (size if last < first else 0), step)
        return [(value - self.values[0]) % size + self.values[0] for value in values]

    def _parse_value(self, text: str) -> int:
        value = int(text) if text.isascii() and text.isdigit() else self.names.get(text)
        if value is None or (value not in self.values and value != self.wraparound):
            names = " or a name" if self.names else ""
            raise self._build_error(text, f"Use {self.values[0]} to {self.values[-1]}{names}.")
        return value

    def _build_error(self, text: str, suggestion: str) -> ConfigurationError:
        return ConfigurationError(f"{text!r} is not a possible {self.name}. {suggestion}")


DAY = Field("day-of-month", range(1, 32), {})
WEEKDAY = Field("day-of-week", range(7), DAY_NUMBERS, wraparound=7)
FIELDS = (
    Field("second", range(60), {}),
    Field("minute", range(60), {}),
    Field("hour", range(24), {}, wraparound=24),
    DAY,
    Field("month", range(1, 13), MONTH_NUMBERS),
    WEEKDAY,
)
