"""The body of an outbox entry: a JSON list of `[name, arguments]`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

ENQUEUE = "enqueue"  # Its one argument is a list of payloads.


class OutboxMessage(NamedTuple):
    name: str
    arguments: Sequence[Any]


def is_enqueue_only(messages: Sequence[OutboxMessage]) -> bool:
    return len(messages) == 1 and messages[0].name == ENQUEUE
