"""Start-up under `celery worker` and `rq worker`, which do not load the Flask app."""

import os

from flask import Flask
from flask.cli import NoAppException, ScriptInfo, load_dotenv
from flask.helpers import get_load_dotenv

from jobkit.adapters.broker.adapter import BrokerAdapter
from jobkit.adapters.broker.worker_plan import check_recurring_support
from jobkit.adapters.selection import warn_unserved_adapters
from jobkit.core.app_state import AppState, get_app_state
from jobkit.errors import ConfigurationError
from jobkit.utils.logging import install_default_handler, logger


def load_app_state(app: Flask | None = None) -> AppState:
    """Return the state of `app`, or of the app that the `flask` command would load."""
    if app is None:
        load_dotenv(load_defaults=get_load_dotenv())
        try:
            app = ScriptInfo(os.environ.get("FLASK_APP")).load_app()
        except NoAppException as error:
            raise ConfigurationError(
                f"Set FLASK_APP to the app that has the jobs. {error}"
            ) from None
    with app.app_context():
        return get_app_state()


def prepare_worker(adapter: BrokerAdapter) -> None:
    """Run the start-up checks. recurring.yml only warns, as there is no --skip-recurring."""
    install_default_handler()
    warn_unserved_adapters(adapter.app_state, adapter)
    if problem := check_recurring_support(adapter):
        logger.warning(problem)
    adapter.app_state.session.disconnect()
