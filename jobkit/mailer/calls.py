"""`@email`: calling a decorated method returns a deferred `MailCall` instead of a message."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from email.message import EmailMessage
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Concatenate, TypedDict, Unpack

from jobkit.config.durations import Duration
from jobkit.core.job import Job
from jobkit.mailer import transport
from jobkit.utils.class_names import get_dotted_name
from jobkit.utils.ids import generate_id

if TYPE_CHECKING:
    from jobkit.mailer.base import Mailer


class JobOptions(TypedDict, total=False):
    """The options of `Job.set`."""

    wait: Duration | None
    wait_until: datetime | None
    queue: str | None
    priority: int | None
    immediately: bool
    timeout: Duration | None
    expires_in: Duration | None
    expires_at: datetime | None


def email[**P](method: Callable[Concatenate[Any, P], EmailMessage | None]) -> Action[P]:
    """Mark a mailer's method that returns `self.mail(...)`, or None to send nothing."""
    return Action(method)


class Action[**P]:
    """A method that is marked with `@email`."""

    def __init__(self, method: Callable[..., EmailMessage | None]) -> None:
        self._method = method
        self.name = method.__name__
        signature = inspect.signature(method, annotation_format=Format.STRING)
        parameters = list(signature.parameters.values())[1:]
        if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters):
            raise TypeError(
                f"{method.__qualname__} cannot take *args or positional-only parameters: "
                "its arguments are stored by name."
            )
        if inspect.iscoroutinefunction(method):
            raise TypeError(f"{method.__qualname__} must not be async.")
        self._signature = signature.replace(parameters=parameters)

    @staticmethod
    def find(mailer: type[Mailer], name: str) -> Action[...] | None:
        attribute = inspect.getattr_static(mailer, name, None)
        return attribute if isinstance(attribute, Action) else None

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, _: Mailer | None, mailer: type[Mailer]) -> Callable[P, MailCall]:
        return update_wrapper(partial(self._bind_call, mailer), self._method)

    def _bind_call(self, mailer: type[Mailer], /, *args: Any, **kwargs: Any) -> MailCall:
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{mailer.__name__}.{self.name}(): {error}") from None
        # By name, so that a password or a token is masked wherever the job is shown.
        named_args = dict(zip(self._signature.parameters, args, strict=False))
        return MailCall(mailer, self, named_args | kwargs)

    def build(self, mailer: type[Mailer], arguments: dict[str, Any]) -> EmailMessage | None:
        message = self._method(mailer(self.name), **arguments)
        if not isinstance(message, EmailMessage | None):
            raise TypeError(f"{mailer.__name__}.{self.name}() must return self.mail(...) or None.")
        return message


@dataclass(frozen=True, repr=False)
class MailCall:
    """A call of an `@email` method. Only `deliver_later` and `deliver_now` send it."""

    _mailer: type[Mailer]
    _action: Action[...]
    _arguments: dict[str, Any]

    def deliver_later(self, **options: Unpack[JobOptions]) -> Job:
        """Enqueue a job that builds the message and sends it, and return that job."""
        return self.as_job(**options).enqueue()

    def deliver_now(self) -> EmailMessage | None:
        """Build the message, send it synchronously with no retry, and return it."""
        message = self.message()
        if message is not None:
            transport.deliver_message(message, generate_id(), [])
        return message

    def as_job(self, **options: Unpack[JobOptions]) -> Job:
        """Return the job without enqueuing it, for `perform_all_later`, a batch or a schedule."""
        job = self._mailer.delivery_job.set(**options)
        return job.build(get_dotted_name(self._mailer), self._action.name, **self._arguments)

    def message(self) -> EmailMessage | None:
        """Build the message without sending it, as for a preview."""
        return self._action.build(self._mailer, self._arguments)

    def __repr__(self) -> str:
        return f"<MailCall {self._mailer.__name__}.{self._action.name}>"
