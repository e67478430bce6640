"""The `MAIL_` keys of the app's config."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.headerregistry import Address
from typing import Any, Self

from jobkit.config import values
from jobkit.config.durations import parse_duration
from jobkit.config.error_messages import prefix_error_location
from jobkit.errors import ConfigurationError
from jobkit.mailer.text import require_single_line


def _parse_sender(value: object) -> str | Address:
    match value:
        case (name, str(address)):
            username, _, domain = address.strip().rpartition("@")
            return Address(require_single_line("MAIL_DEFAULT_SENDER", name or ""), username, domain)
        case Address():
            return value
    return values.parse_string(str(value) if hasattr(value, "encode") else value)


def _parse_credential(value: object) -> str:
    if re.search("[\0\ud800-\udfff]", text := str(value)):
        raise ConfigurationError("the value must be valid Unicode, with no NUL character.")
    return text


_PARSERS: dict[str, values.Parser] = {
    "server": values.parse_string,
    "port": values.parse_count,
    "use_tls": values.parse_bool,
    "use_ssl": values.parse_bool,
    "username": _parse_credential,
    "password": _parse_credential,
    "default_sender": _parse_sender,
    "timeout": parse_duration,
    "ca_file": str,
    "suppress_send": values.parse_bool,
}


@dataclass(frozen=True, kw_only=True)
class MailSettings:
    server: str | None = None
    port: int = 25
    use_tls: bool = False
    use_ssl: bool = False
    username: str | None = None
    password: str = field(default="", repr=False)
    default_sender: str | Address | None = None
    timeout: float = 30
    ca_file: str | None = None
    suppress_send: bool = False

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        """Other `MAIL_` keys are ignored: they may belong to another extension."""
        options: dict[str, Any] = {"suppress_send": bool(config.get("TESTING"))}
        for name, parse in _PARSERS.items():
            key = f"MAIL_{name.upper()}"
            if config.get(key) not in (None, ""):
                with prefix_error_location(key):
                    options[name] = parse(config[key])
        if options.get("use_tls") and options.get("use_ssl"):
            raise ConfigurationError(
                "MAIL_USE_TLS and MAIL_USE_SSL are both on. "
                "Keep MAIL_USE_TLS for port 587, or MAIL_USE_SSL for port 465."
            )
        if options.get("use_tls") or options.get("use_ssl"):
            options.setdefault("port", 587 if options.get("use_tls") else 465)
        return cls(**options)
