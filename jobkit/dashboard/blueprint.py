"""The dashboard's routes."""

from collections.abc import Callable
from functools import partial, wraps

from flask import Blueprint
from werkzeug import Response

from jobkit.dashboard import actions, assets, class_pages, job_pages, pages, workflow_pages
from jobkit.dashboard.access import Authorize, check_access
from jobkit.dashboard.rendering import DashboardError, render_error_page
from jobkit.errors import JobKitError

type _View = Callable[..., Response]

_VERB = f"<any({', '.join(job_pages.VERBS)}):verb>"
_PAGES: dict[str, _View] = {
    "/": pages.show_overview,
    "/queues": pages.show_queues,
    "/workers": pages.show_workers,
    "/schedules": pages.show_schedules,
    "/batches": pages.show_batches,
    "/classes": class_pages.show_classes,
    "/class": class_pages.show_class,
    "/failures": job_pages.show_failures,
    "/jobs": job_pages.show_jobs,
    "/jobs/<job_id>": job_pages.show_job,
    "/children/<job_id>": workflow_pages.show_children,
    "/search": job_pages.search_jobs,
    f"/matching/{_VERB}": job_pages.confirm_operation,
    "/assets/<name>": assets.serve_asset,
}
_ACTIONS: dict[str, _View] = {
    f"/selected/{_VERB}": actions.apply_to_selected_jobs,
    f"/matching/{_VERB}": actions.apply_to_matching_jobs,
    "/jobs/<job_id>/event": workflow_pages.send_event,
    "/jobs/<job_id>/skip": workflow_pages.skip_sleep,
    "/queues/pause": actions.pause_queue,
    "/queues/resume": actions.resume_queue,
    "/schedules/run": actions.run_schedule,
}


def dashboard(*, authorize: Authorize) -> Blueprint:
    """A blueprint to register under any prefix.

    `authorize` is called for every request, and only True admits. A response that it returns,
    such as a redirect to a login page, is sent. Anything else is a 403.
    """
    if not callable(authorize):
        raise TypeError("authorize= takes a function, as in lambda: current_user.is_admin.")
    blueprint = Blueprint("jobkit", __name__)
    blueprint.before_request(partial(check_access, authorize))
    for method, routes in (("GET", _PAGES), ("POST", _ACTIONS)):
        for rule, view in routes.items():
            endpoint = view.__name__.removeprefix("show_")
            blueprint.add_url_rule(rule, endpoint, _add_error_page(view), methods=[method])
    return blueprint


def _add_error_page(view: _View) -> _View:
    """A blueprint error handler would also show errors of `authorize` to unauthorized users."""

    @wraps(view)
    def wrapper(**view_arguments: str) -> Response:
        try:
            return view(**view_arguments)
        except DashboardError as error:
            return render_error_page(error.status, error.title, error.reason)
        except JobKitError as error:
            return render_error_page(503, "The queue cannot be reached", str(error))

    return wrapper
