import pytest
from flask import Flask

from tests.mailer.sample import kit
from tests.support.smtp import MailServer


@pytest.fixture
def app(tmp_path):
    app = Flask(__name__, instance_path=str(tmp_path))
    app.config["JOBKIT_QUEUE_ADAPTER"] = "test"
    kit.init_app(app)
    with app.app_context():
        yield app
        kit.close()


@pytest.fixture
def server(app):
    with MailServer() as server:
        app.config.update(server.config)
        yield server
