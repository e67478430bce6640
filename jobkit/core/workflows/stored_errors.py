"""Stores a step's error, so that a replay raises an equal one. It calls no constructor."""

import inspect
from annotationlib import Format
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from jobkit.arguments import dump_call, dump_value
from jobkit.core.execution.error_reports import SECRETS_ATTRIBUTE, add_secrets, build_error_report
from jobkit.core.workflows.replay import Replay
from jobkit.errors import DeserializationError, SerializationError
from jobkit.payload import to_json
from jobkit.utils.class_names import get_dotted_name
from jobkit.utils.redaction import Redactor
from jobkit.workflow_history import Entry, StoredError

_MAX_DEPTH = 4  # Of errors within errors: a group's members, or SQLAlchemy's `orig`.
_MAX_VALUE_LENGTH = 20_000


def dump_error(replay: Replay, error: Exception, step: partial[Any]) -> str:
    app_state, payload = replay.app_state, replay.state.payload
    masker = app_state.masker
    step_secrets = masker.find_secrets(_dump_step_call(step))
    add_secrets(error, step_secrets)
    report = build_error_report(app_state, payload, error)
    redact = Redactor(
        masker.find_secrets(payload.arguments) | step_secrets, masker.is_secret
    ).redact

    def dump(value: Any, depth: int) -> list[Any]:
        if isinstance(value, Exception) and depth < _MAX_DEPTH:
            classes = [get_dotted_name(cls) for cls in type(value).__mro__]
            args = value.args
            if isinstance(value, ExceptionGroup):
                args = (value.message, *value.exceptions)
            elif isinstance(value, OSError) and value.filename is not None:
                args = (value.errno, value.strerror, value.filename, None, value.filename2)
            # A driver's statement parameters are the app's data, which no error report holds.
            attributes = {
                name: dump(None if name == "params" else item, depth + 1)
                for name, item in vars(value).items()
                if name != SECRETS_ATTRIBUTE
            }
            return ["error", classes, [dump(item, depth + 1) for item in args], attributes]
        if isinstance(value, str):
            value = redact(value, _MAX_VALUE_LENGTH)
        with suppress(SerializationError):
            text = dump_value(value, "an error's attribute")
            if isinstance(value, str) or text == redact(text, _MAX_VALUE_LENGTH):
                return ["value", msgspec.Raw(text)]
        return ["value", None]

    return to_json(StoredError(report.error_class, report.message, dump(error, 0)))


def load_error(replay: Replay, entry: Entry) -> Exception:
    """An attribute that could not be stored comes back as None."""

    def load(node: list[Any]) -> Any:
        if node[0] == "value":
            with suppress(DeserializationError):
                return replay.app_state.loader.load(node[1])
            return None
        _, class_names, stored_args, attributes = node
        args = [load(item) for item in stored_args]
        # A class that is not imported is named in no `except` clause, so its parent matches alike.
        for cls in map(replay.app_state.registry.find_class, class_names):
            if cls and issubclass(cls, Exception):
                with suppress(TypeError):  # A class written in C may insist on its constructor.
                    error = _create_error(cls, args)
                    vars(error).update({name: load(value) for name, value in attributes.items()})
                    return error
        return Exception(*args)

    error: Exception = load(StoredError.decode(entry.data).tree)
    return error


def _create_error(cls: type[Exception], args: list[Any]) -> Exception:
    base: Any = next(parent for parent in cls.__mro__ if parent.__module__ == "builtins")
    if issubclass(cls, ExceptionGroup):
        args = [args[0], [member or Exception() for member in args[1:]]]
    error: Exception = base.__new__(cls, *args)
    base.__init__(error, *args)
    return error


def _dump_step_call(step: partial[Any]) -> str:
    """The step's arguments by name, which is how a secret is recognized."""
    try:
        signature = inspect.signature(step.func, annotation_format=Format.STRING)
        named = signature.bind(*step.args, **step.keywords).arguments
    except TypeError, ValueError:  # A built-in function, or a call that does not fit.
        named = step.keywords
    with suppress(SerializationError):  # The rollback may have detached a record.
        return dump_call((), (), named, {})
    return dump_call((), (), {k: v for k, v in named.items() if isinstance(v, str)}, {})
