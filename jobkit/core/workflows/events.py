"""Named, typed messages that an app sends to a waiting workflow."""

from typing import Any, get_origin, overload

import msgspec

from jobkit.arguments import dump_value

MAX_NAME_LENGTH = 100


class Event[T]:
    """An event's name and payload type. `Event("approved")` carries `True`."""

    name: str
    payload_type: type[T]

    @overload
    def __init__(self: Event[bool], name: str) -> None: ...
    @overload
    def __init__(self, name: str, payload_type: type[T]) -> None: ...
    def __init__(self, name: str, payload_type: Any = bool) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise ValueError(
                f"An event's name must be 1 to {MAX_NAME_LENGTH} printable characters; "
                f"got {name!r:.120}."
            )
        self.name, self.payload_type = name, payload_type

    def dump_payload(self, payload: object) -> str:
        """`payload` as JSON. Raises `TypeError` if it is None or of another type."""
        if payload is None:
            raise TypeError(
                f"The payload of the event {self.name!r} must not be None, which means a timeout."
            )
        if not self._accepts(payload):
            raise TypeError(
                f"The event {self.name!r} carries {self.payload_type!r}; "
                f"got a {type(payload).__name__}."
            )
        return dump_value(payload, f"the payload of the event {self.name!r}")

    def convert_payload(self, payload: Any) -> T:
        """The command line sends plain JSON. Raises `ValueError` if it does not fit the type."""
        if self._accepts(payload):
            return payload  # type: ignore[no-any-return]
        try:
            return msgspec.convert(payload, self.payload_type)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None

    def _accepts(self, payload: object) -> bool:
        expected = get_origin(self.payload_type) or self.payload_type
        if expected is float:
            return isinstance(payload, int | float)
        # A union or a TypedDict cannot be checked with isinstance, and is left to type checkers.
        is_checkable = isinstance(expected, type) and expected.__module__ != "typing"
        if not is_checkable or hasattr(expected, "__total__"):
            return True
        return isinstance(payload, expected)

    def __repr__(self) -> str:
        return f"Event({self.name!r}, {getattr(self.payload_type, '__name__', self.payload_type)})"
