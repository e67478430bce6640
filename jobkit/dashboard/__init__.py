"""The web dashboard.

    app.register_blueprint(dashboard(authorize=lambda: current_user.is_admin), url_prefix="/jobs")

It is rendered on the server, loads no external asset, and needs no session or secret key.
"""

from jobkit.dashboard.access import basic_auth
from jobkit.dashboard.blueprint import dashboard

__all__ = ["basic_auth", "dashboard"]
