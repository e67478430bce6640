"""Redirects after an operation, with a notice of its result.

The notice is in the URL, since an app may have no session. It is only a key and a count, so
that a link cannot inject text.
"""

import re
from urllib.parse import unquote, urlencode

from flask import redirect, request, url_for
from werkzeug import Response

from jobkit.admin.formatting import format_count

_NOTICES = {
    "retried": "Retried {jobs}.",
    "discarded": "Discarded {jobs}.",
    "cancelled": "Cancelled {jobs}. Any that was running has been told to stop.",
    "rescheduled": "Made {jobs} due now.",
    "already_run": "Nothing was enqueued: the schedule has run since that page was loaded.",
    "event_sent": "Sent the event.",
    "sleep_skipped": "Skipped the sleep.",
    "not_waiting": "Nothing was changed: the workflow no longer waits for that.",
    "unchanged": "Nothing was changed: no job was selected, or their states had changed.",
    "partly": "Changed {jobs} so far, and more remain. Confirm again to go on.",
    "paused": "Paused the queue. Its running jobs will finish, and it still takes new ones.",
    "resumed": "Resumed the queue.",
    "enqueued": "Enqueued the schedule's job.",
}
_TRANSIENT_PARAMETERS = ("notice", "n", "token")
_DASHBOARD_PATH = re.compile(r"([a-z]+(/[\w-]+)?)?(\?[\w%&=+.~-]*)?", re.ASCII)


def get_page_path() -> str:
    """Return the current path and query, relative to the dashboard's root."""
    page = (request.script_root + request.path).removeprefix(unquote(url_for(".overview")))
    query = urlencode({k: v for k, v in request.args.items() if k not in _TRANSIENT_PARAMETERS})
    return f"{page}?{query}" if query else page


def redirect_back(key: str, job_count: int = 0) -> Response:
    """Redirect to the form's `back` path, if it is inside the dashboard."""
    page = request.form.get("back", "")
    return redirect_with_notice(
        url_for(".overview") + (page if _DASHBOARD_PATH.fullmatch(page) else ""), key, job_count
    )


def redirect_with_notice(url: str, key: str, job_count: int = 0) -> Response:
    return redirect(f"{url}{'&' if '?' in url else '?'}notice={key}&n={job_count}", 303)


def get_notice() -> str | None:
    text = _NOTICES.get(request.args.get("notice", ""))
    return text and text.format(jobs=format_count(request.args.get("n", 0, type=int), "job"))
