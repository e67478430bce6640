"""Converts an exception to an `ErrorReport` that is safe to store and to display."""

import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, Self

from sqlalchemy.exc import StatementError

from jobkit.payload import ErrorReport, Payload
from jobkit.utils.class_names import get_dotted_name
from jobkit.utils.redaction import Redactor, Secret
from jobkit.utils.text import MAX_MESSAGE_LENGTH, replace_unstorable_characters, sanitize_text

if TYPE_CHECKING:
    from jobkit.core.app_state import AppState

MAX_TRACEBACK_LENGTH = 16_000
SECRETS_ATTRIBUTE = "_jobkit_secrets"

_MAX_CACHED_FRAMES = 1000
_PACKAGE_DIRECTORY = str(Path(__file__).parents[2]) + "/"


class _CachingStack(traceback.StackSummary):
    """Describing a frame parses its file, and a retried job raises from the same frames."""

    _frames: ClassVar[dict[tuple[str, CodeType, int], traceback.FrameSummary]] = {}
    _texts: ClassVar[dict[tuple[object, ...], str]] = {}

    @classmethod
    def extract_app_frames(cls, entry: TracebackType | None) -> Self:
        if len(cls._frames) >= _MAX_CACHED_FRAMES:
            cls._frames, cls._texts = {}, {}
        stack, frames = cls(), cls._frames
        while entry:
            code = entry.tb_frame.f_code
            if not code.co_filename.startswith(_PACKAGE_DIRECTORY):
                if (key := (code.co_filename, code, entry.tb_lasti)) not in frames:
                    frames[key] = traceback.extract_tb(entry, limit=1)[0]
                stack.append(frames[key])
            entry = entry.tb_next
        return stack

    def format_frame_summary(self, frame: traceback.FrameSummary, **options: Any) -> str:  # type: ignore[override]
        position = (frame.lineno, frame.end_lineno, frame.colno, frame.end_colno)
        key = (frame.filename, frame.name, frame.line, *position)
        if (text := self._texts.get(key)) is None:
            text = self._texts[key] = super().format_frame_summary(frame, **options)
        return text


def add_secrets(error: BaseException, secrets: set[Secret]) -> None:
    """Have each report that includes `error` mask `secrets`, which the job's arguments lack."""
    if secrets:
        setattr(error, SECRETS_ATTRIBUTE, secrets)


def build_error_report(app_state: AppState, payload: Payload, error: BaseException) -> ErrorReport:
    secrets = app_state.masker.find_secrets(payload.arguments)
    for member in _walk_errors(error):
        secrets.update(getattr(member, SECRETS_ATTRIBUTE, ()))
        if isinstance(member, StatementError):
            member.hide_parameters = True
    # A NameError's suggestions come from its frame.
    summary = traceback.TracebackException(
        type(error), error, error.__traceback__ if isinstance(error, NameError) else None
    )
    summary.stack = _CachingStack.extract_app_frames(error.__traceback__)
    redact = Redactor(secrets, app_state.masker.is_secret).redact
    return ErrorReport(
        sanitize_text(get_dotted_name(type(error)).removeprefix("builtins."), 255, ()),
        replace_unstorable_characters(redact(str(summary), MAX_MESSAGE_LENGTH)),
        replace_unstorable_characters(redact("".join(summary.format()), MAX_TRACEBACK_LENGTH)),
        payload.executions + 1,
        app_state.now(),
    )


def _walk_errors(root_error: BaseException) -> Iterator[BaseException]:
    pending: list[BaseException | None] = [root_error]
    seen: set[int] = set()
    while pending:
        if (error := pending.pop()) is None or id(error) in seen:
            continue
        seen.add(id(error))
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        pending += (error.__cause__, error.__context__, *members)
