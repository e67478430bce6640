"""Binds a stored call to today's `perform`, whose parameters a deploy may have changed."""

from inspect import Parameter
from typing import TYPE_CHECKING, Any

from jobkit.arguments import Call, read_call
from jobkit.errors import DeserializationError, MissingDefinition, UnknownJobClass

if TYPE_CHECKING:
    from jobkit.core.app_state import AppState
    from jobkit.core.definition import Definition


def bind_call(definition: Definition, call: Call) -> None:
    """Rearrange `call` to fit `perform` by name, or raise `MissingDefinition`."""
    try:
        if definition.check_call(call.args, call.kwargs) == tuple(call.names):
            return
    except TypeError:
        pass
    call.args, call.kwargs = _rearrange(definition, call)
    try:
        call.names = definition.check_call(call.args, call.kwargs)
    except TypeError as error:
        raise MissingDefinition(f"The stored arguments do not fit {error}") from None


def find_call_mismatch(app_state: AppState, job_class: str, arguments: str) -> str | None:
    """Return why this process could not run a stored job, or None. It reads no database."""
    try:
        bind_call(app_state.registry.find_job(job_class)._definition, read_call(arguments))
    except (UnknownJobClass, DeserializationError) as error:
        return str(error)
    return None


def _rearrange(definition: Definition, call: Call) -> tuple[list[Any], dict[str, Any]]:
    parameters = definition.signature.parameters.values()
    positional = [p for p in parameters if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    accepts_any_count = any(p.kind is Parameter.VAR_POSITIONAL for p in parameters)
    # `enqueue_by_name` labels each value "args", and a repeated label is that of `*values`.
    names = {
        p.name
        for p in parameters
        if p.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        and p.name != "args"
        and call.names.count(p.name) == 1
    }
    if len(call.names) != len(call.args) or not names:
        return list(call.args), call.kwargs
    values, extra_args = dict(call.kwargs), []
    for index, (name, value) in enumerate(zip(call.names, call.args, strict=True)):
        if name in names:
            values[name] = value
        elif index < len(positional) and positional[index].name not in {*names, *call.kwargs}:
            values[positional[index].name] = value  # The parameter was renamed.
        elif accepts_any_count and index >= len(names):
            extra_args.append(value)
        elif name in values:
            raise MissingDefinition(f"{definition.name}.perform has no parameter *{name}.")
        else:
            values[name] = value
    args = []
    for parameter in positional:
        if parameter.name in values and (extra_args or parameter.name not in call.kwargs):
            args.append(values.pop(parameter.name))
        elif extra_args and parameter.default is not Parameter.empty:
            args.append(parameter.default)
        elif extra_args:
            raise MissingDefinition(f"The stored arguments have no {parameter.name!r}.")
        else:
            break
    return [*args, *extra_args], values
