"""Idempotent form handling, so that a double click or a resent request takes effect once."""

import hashlib
import secrets
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple

from flask import abort, flash, redirect, request
from flask.typing import ResponseReturnValue
from sqlalchemy.exc import IntegrityError

from shop.extensions import db
from shop.models import FormSubmission


class Redirect(NamedTuple):
    location: str
    message: str | None = None
    category: str = "notice"


def create_form_token() -> str:
    return secrets.token_hex(16)


def submit_once[**P](
    view: Callable[P, Redirect | tuple[str, int]],
) -> Callable[P, ResponseReturnValue]:
    """Run `view` in one transaction, at most once for each rendering of a form and its values.

    A `Redirect` commits the view's writes and jobs, and is replayed to every duplicate request.
    Any other response rolls them back.
    """

    @wraps(view)
    def handle_submission(*args: P.args, **kwargs: P.kwargs) -> ResponseReturnValue:
        key = _build_idempotency_key()
        try:
            db.session.add(submission := FormSubmission(key=key))
            db.session.flush()  # A concurrent duplicate blocks here until the first one commits.
        except IntegrityError:
            db.session.rollback()
            result = Redirect(*db.session.get_one(FormSubmission, key).redirect)
        else:
            response = view(*args, **kwargs)
            if not isinstance(response, Redirect):
                db.session.rollback()
                return response
            submission.redirect = list(result := response)
            db.session.commit()
        if result.message:
            flash(result.message, result.category)
        return redirect(result.location, 303)

    return handle_submission


def reject_null_characters() -> None:
    """PostgreSQL cannot store or compare text that contains NUL."""
    filenames = (file.filename or "" for file in request.files.values())
    if any("\0" in text for text in (request.path, *request.values.values(), *filenames)):
        abort(400, "The request contains a NUL character.")


def _build_idempotency_key() -> str:
    """Include the values, because the Back button restores a form with its old token."""
    if not request.form.get("form_token"):
        abort(400, "The form has no form_token. Reload the page and submit it again.")
    digest = hashlib.sha256(repr((request.path, sorted(request.form.items()))).encode())
    for file in request.files.values():
        digest.update(file.read())
        file.seek(0)
    return digest.hexdigest()
