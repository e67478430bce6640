"""Memory sizes, as config strings."""

import re

from jobkit.config.error_messages import format_value
from jobkit.errors import ConfigurationError

_SIZE = re.compile(r"(\d+(?:\.\d+)?)[ .]?(k|m|g|t)(?:i|i?b|(?:ilo|ega|iga|era)bytes?)?")
_BYTES_PER_UNIT = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def parse_size(value: object) -> int:
    """Parse a string such as "512MB" or "1 GiB" to bytes, in powers of 1024."""
    # A bare number is ambiguous: other queues read it as bytes, kilobytes or megabytes.
    size = _SIZE.fullmatch(" ".join(value.lower().split())) if isinstance(value, str) else None
    if size is None or float(size[1]) == 0:
        raise ConfigurationError(
            f"{format_value(value)} is not a size. Write a number with its unit, such as 512MB."
        )
    return round(float(size[1]) * _BYTES_PER_UNIT[size[2]])
