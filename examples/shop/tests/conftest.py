import os

import pytest
from flask.testing import FlaskClient

from shop import create_app
from shop.extensions import db
from shop.seeds import seed_database
from shop.views.forms import create_form_token


class FormClient(FlaskClient):
    def post(self, path, data=None, **options):
        """Submit a newly rendered form, unless `data` has a form_token."""
        return super().post(
            path, data={"form_token": create_form_token()} | (data or {}), **options
        )


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_INSTANCE_PATH", str(tmp_path))
    app = create_app(
        {
            "TESTING": True,
            "SQLALCHEMY_DATABASE_URI": os.environ.get(
                "SHOP_TEST_DATABASE_URI", "sqlite:///shop.sqlite3"
            ),
            "SECRET_KEY": "test",
            "ADMIN_PASSWORD": "oolong",
        }
    )
    with app.app_context():
        seed_database()
    yield app
    with app.app_context():
        db.drop_all()
        db.engine.dispose()


@pytest.fixture
def client(app, job_queue):
    app.test_client_class = FormClient
    return app.test_client()


@pytest.fixture
def admin(client):
    """A client that is logged in."""
    client.post("/admin/login", data={"password": "oolong"})
    return client
