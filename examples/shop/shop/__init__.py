"""Leaf & Kettle, a tea shop whose slow and unreliable work is done by jobs."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from flask import Flask
from werkzeug.exceptions import HTTPException

from jobkit.dashboard import dashboard
from shop import money, seeds
from shop.extensions import db, kit
from shop.views import admin, errors, forms, login, store

DEFAULTS = {
    "SQLALCHEMY_DATABASE_URI": "sqlite:///shop.sqlite3",
    "SERVER_NAME": "127.0.0.1:5000",  # For `url_for` in jobs, which have no request.
    "SESSION_COOKIE_SAMESITE": "Lax",
    "MAX_CONTENT_LENGTH": 10_000_000,
    "MAIL_DEFAULT_SENDER": "Leaf & Kettle <hello@example.com>",
    "OWNER_EMAIL": "owner@example.com",
}


def create_app(config: Mapping[str, Any] | None = None) -> Flask:
    """Any key can be set in the environment, as in FLASK_JOBKIT_QUEUE_ADAPTER=rq."""
    app = Flask(__name__, instance_path=os.environ.get("SHOP_INSTANCE_PATH"))
    app.config.update(DEFAULTS)
    app.config.from_prefixed_env()
    app.config.update(config or {})
    if not app.testing:
        logging.basicConfig(level="INFO", format="%(asctime)s %(message)s", datefmt="%H:%M:%S")

    db.init_app(app)
    kit.init_app(app)

    app.register_blueprint(store.blueprint)
    app.register_blueprint(login.blueprint, url_prefix="/admin")
    app.register_blueprint(admin.blueprint, url_prefix="/admin")
    app.register_blueprint(
        dashboard(authorize=lambda: login.require_admin() or True), url_prefix="/admin/jobs"
    )
    app.before_request(forms.reject_null_characters)
    app.register_error_handler(HTTPException, errors.render_error)
    app.add_template_global(forms.create_form_token)
    app.add_template_filter(money.format_dollars, "money")
    app.cli.add_command(seeds.seed_command)
    return app
