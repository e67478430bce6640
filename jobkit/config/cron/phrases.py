"""Splits an English schedule into its clauses."""

import re
from typing import NamedTuple

from jobkit.errors import ConfigurationError

_NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve"
_SYNONYMS = {
    "hourly": "every hour",
    "daily": "every day",
    "everyday": "every day",
    "weekly": "every week",
    "monthly": "every month",
    "yearly": "every year",
    "annually": "every year",
    "midday": "noon",
    "or": "and",
} | {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split(), start=1)}

_EXPLICIT_TIME = r"(?:\d\d?(?::\d\d){0,2} ?[ap]\.?m\.?|\d\d?(?::\d\d){1,2}|noon|midnight)"
_TIME = rf"(?:{_EXPLICIT_TIME}|\d\d?)"
_TIME_RANGES = (
    re.compile(rf",? ?\bfrom ({_TIME})(?: to | through | ?- ?)({_TIME})(?![\w:])"),
    re.compile(rf",? ?\bbetween ({_TIME}) and ({_TIME})(?![\w:])"),
    re.compile(rf",? (?:at )?({_TIME})(?: to | through | ?- ?)({_EXPLICIT_TIME})(?![\w:])"),
)
# Each pattern is another spelling of its replacement.
_REWRITES = (
    (r"\bevery (.+) of (?:the|each) month\b", r"every month on \1"),
    (r"^from\b(?!.*\bevery\b)", "every day on"),
    (r"\bfrom\b", "on"),
    (r"\bon the hour\b", "at minute 0"),
    (r"\bon (?=min(?:ute)?s? \d)", "at "),
    (rf"^(?!.*\bat\b)(.*?[a-z]),? (?={_EXPLICIT_TIME})", r"\1 at "),
)


class Phrase(NamedTuple):
    every: str
    at: str | None
    on: str | None
    time_range: tuple[str, str] | None


def split_phrase(text: str) -> Phrase:
    """A phrase has one `every`, and at most one `at`, one `on` and one range of times."""
    if ambiguous := re.search(r"\d+ ?M\b", text):
        raise ConfigurationError(f"{ambiguous[0]!r} could be minutes or months. Write the word.")
    words = " ".join(_SYNONYMS.get(word, word) for word in text.lower().split())
    time_range = next(filter(None, (pattern.search(words) for pattern in _TIME_RANGES)), None)
    if time_range:
        words = (words[: time_range.start()] + words[time_range.end() :]).strip(" ,")
    for pattern, replacement in _REWRITES:
        words = re.sub(pattern, replacement, words)

    prefix, *parts = re.split(r"\b(every|at|on)\b", words)
    keywords, bodies = parts[::2], [body.strip(" ,") for body in parts[1::2]]
    if problem := _find_problem(prefix.strip(), keywords, bodies):
        raise ConfigurationError(
            f"{problem}. Write cron, such as '0 4 * * *', or a phrase such as 'every day at 4am'."
        )
    for keyword in keywords:
        if keywords.count(keyword) > 1:
            raise ConfigurationError(f"it says {keyword!r} twice. Say it once, and use 'and'.")
    clauses = dict(zip(keywords, bodies, strict=True))
    bounds = (time_range[1], time_range[2]) if time_range else None
    return Phrase(clauses["every"], clauses.get("at"), clauses.get("on"), bounds)


def _find_problem(prefix: str, keywords: list[str], bodies: list[str]) -> str | None:
    if "every" not in keywords:
        return "it has no 'every'"
    if prefix:
        return f"{prefix!r} is not understood"
    return None if all(bodies) else f"nothing follows {keywords[bodies.index('')]!r}"
