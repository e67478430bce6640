"""An app with Flask-Login, Flask-Babel and Flask-Migrate needs no glue for its mail."""

from datetime import UTC, datetime

import pytest
from babel.messages import Catalog, mofile
from flask import Flask, g, request, url_for
from flask_babel import Babel, force_locale, get_locale, lazy_gettext, refresh
from flask_login import LoginManager, UserMixin, current_user
from flask_migrate import Migrate
from flask_sqlalchemy import SQLAlchemy
from jinja2 import DictLoader

from jobkit import Job, JobKit
from jobkit.mailer import Mailer, email

db = SQLAlchemy()
TEMPLATE = "{{ _('Hello') }} {{ at | timeformat('HH:mm') }} {{ url_for('reset_password') }}"
SPANISH = {"Accept-Language": "es"}
observed = []


class User(UserMixin, db.Model):
    id = db.Column(db.Integer, primary_key=True)
    timezone = db.Column(db.String, default="Europe/Madrid")


class PasswordMailer(Mailer):
    @email
    def reset(self, user):
        return self.mail(
            to=f"user{user.id}@example.com",
            subject=lazy_gettext("Hello"),
            at=datetime(2027, 1, 5, 9, tzinfo=UTC),
        )


class ResetJob(Job):
    def perform(self, user):
        PasswordMailer.reset(user).deliver_later()


class LocaleJob(Job):
    def perform(self):
        observed.append(str(get_locale()))
        with force_locale("fr"):
            observed.append(str(get_locale()))
        g.locale = "de"
        refresh()
        observed.append(str(get_locale()))


class LinkJob(Job):
    def perform(self):
        observed.append(url_for("reset_password"))


@pytest.fixture
def app(tmp_path):
    catalog = Catalog("es")
    catalog.add("Hello", "Hola")
    (directory := tmp_path / "es/LC_MESSAGES").mkdir(parents=True)
    with (directory / "messages.mo").open("wb") as file:
        mofile.write_mo(file, catalog)

    app = Flask(__name__)
    app.config.update(
        TESTING=True,
        SECRET_KEY="test",
        SQLALCHEMY_DATABASE_URI="sqlite://",
        TRUSTED_HOSTS=[".shop.example"],
        BABEL_TRANSLATION_DIRECTORIES=str(tmp_path),
    )
    app.jinja_loader = DictLoader({"password_mailer/reset.txt": TEMPLATE})
    db.init_app(app)
    Migrate(app, db)
    LoginManager(app).request_loader(lambda _: db.session.get(User, 1))
    Babel(
        app,
        locale_selector=lambda: g.get("locale") or request.accept_languages.best_match(["es"]),
        timezone_selector=lambda: current_user.timezone,
    )
    JobKit(app)

    @app.post("/reset")
    def reset_password():
        if "child" in request.args:
            ResetJob.perform_later(current_user)
        else:
            PasswordMailer.reset(current_user).deliver_later()
        return ""

    with app.app_context():
        db.create_all()
        db.session.add(User(id=1))
        db.session.commit()
    observed.clear()
    return app


@pytest.mark.parametrize("path", ["/reset", "/reset?child"])
def test_mail_has_the_requests_language_time_zone_and_base_url(app, job_queue, path):
    app.test_client().post(path, base_url="https://es.shop.example:8443/app", headers=SPANISH)
    app.test_client().post(path, base_url="http://shop.example")

    job_queue.drain()

    assert [(mail["Subject"], mail.get_content().strip()) for mail in job_queue.outbox] == [
        ("Hola", "Hola 10:00 https://es.shop.example:8443/app/reset"),
        ("Hello", "Hello 10:00 http://shop.example/reset"),
    ]


@pytest.mark.parametrize("trusted_hosts", [None, ["shop.example"]])
def test_untrusted_host_never_reaches_a_link(app, job_queue, trusted_hosts):
    app.config["TRUSTED_HOSTS"] = trusted_hosts
    with app.test_request_context(base_url="http://untrusted.example"):
        job = LinkJob.perform_later()

    assert "untrusted" not in job._payload.arguments
    with pytest.raises(RuntimeError, match="SERVER_NAME"):
        job_queue.drain()


def test_server_name_takes_precedence(app, job_queue):
    with app.test_request_context(base_url="http://es.shop.example"):
        LinkJob.perform_later()
    app.config["SERVER_NAME"] = "shop.example"

    job_queue.drain()

    assert observed == ["http://shop.example/reset"]


def test_job_can_still_choose_another_locale(app, job_queue):
    with app.test_request_context(base_url="http://shop.example", headers=SPANISH):
        LocaleJob.perform_later()
    job_queue.drain()
    assert observed == ["es", "fr", "de"]


def test_enqueue_outside_a_request_stores_only_a_forced_locale(app, job_queue):
    with app.app_context():
        assert "contexts" not in LinkJob.perform_later()._payload.arguments
        with force_locale("es"):
            assert '"locale":"es"' in LinkJob.perform_later()._payload.arguments
