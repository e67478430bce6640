"""Error pages in the shop's layout."""

from flask import render_template, request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge


def render_error(error: HTTPException) -> tuple[str, int]:
    if isinstance(error, RequestEntityTooLarge):
        megabytes = (request.max_content_length or 0) / 1_000_000
        error.description = f"An upload may be at most {megabytes:g} MB. Split the file."
    return render_template("error.html", error=error), error.code or 500
