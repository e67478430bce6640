"""Converts a command-line name to Python identifiers."""

import re
from dataclasses import dataclass
from keyword import iskeyword
from typing import Self

from jobkit.errors import ConfigurationError

_PART = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[-_ ][A-Za-z0-9]+)*")
_WORD = re.compile(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z0-9]+")
_MAX_LENGTH = 100


@dataclass(frozen=True, slots=True)
class ClassName:
    """A class and its module: `billing/send-mail` is `SendMailJob` in `billing.send_mail_job`."""

    packages: tuple[str, ...]
    module: str
    name: str

    @classmethod
    def parse(cls, text: str, *, suffix: str) -> Self:
        """Parse a name in any common case style, and end it with `suffix` exactly once."""
        *parents, last = re.split(r"/|::|\.", text.strip().removesuffix(".py"))
        if len(text) > _MAX_LENGTH or not all(_PART.fullmatch(part) for part in (*parents, last)):
            raise ConfigurationError(
                f"{text!r} is not a usable name. Write one like SendMail or billing/send_mail, "
                f"in at most {_MAX_LENGTH} ASCII letters and digits."
            )
        words = _WORD.findall(last)
        if words[-1].lower() == suffix.lower():
            words.pop()
        if not words:
            raise ConfigurationError(f"{text!r} is only the suffix. Put a name in front of it.")

        name = "".join(word[0].upper() + word[1:] for word in words) + suffix
        if iskeyword(last):
            raise ConfigurationError(f"{last!r} is a Python keyword. If you mean it, write {name}.")
        module = "_".join([*words, suffix]).lower()
        return cls(tuple(to_snake_case(parent) for parent in parents), module, name)

    @property
    def test_module(self) -> str:
        """Includes the packages, because pytest needs test files to have distinct names."""
        return "_".join(("test", *self.packages, self.module))


def to_snake_case(text: str) -> str:
    """Convert a package or method name: `PasswordReset` becomes `password_reset`."""
    if not _PART.fullmatch(text) or len(text) > _MAX_LENGTH:
        raise ConfigurationError(f"{text!r} is not a usable name. Write one like password_reset.")
    name = "_".join(_WORD.findall(text)).lower()
    if iskeyword(name):
        raise ConfigurationError(f"{name!r} is a Python keyword. Choose another name.")
    return name
