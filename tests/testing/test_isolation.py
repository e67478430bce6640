import pytest
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import create_engine, text
from sqlalchemy.dialects.postgresql import TSVECTOR
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import scoped_session, sessionmaker

from jobkit import ConfigurationError, Job, JobKit
from jobkit.testing.isolation import isolate_app


class AsyncInsertJob(Job):
    async def perform(self):
        await self.session.execute(text("INSERT INTO visits VALUES (1)"))
        await self.session.commit()


def test_async_session_is_rebound_and_restored(tmp_path):
    real_path = tmp_path / "real.sqlite3"
    app, engine = Flask(__name__), create_async_engine(f"sqlite+aiosqlite:///{real_path}")
    app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{real_path}"
    db, factory = SQLAlchemy(app), async_sessionmaker(engine)
    table = db.Table("visits", db.Column("id", db.Integer))
    JobKit(app, async_session=factory)

    with isolate_app(lambda: app, tmp_path), app.app_context():
        AsyncInsertJob.perform_now()
        assert db.session.execute(table.select()).all() == [(1,)]
    assert not real_path.exists()
    assert factory.kw["bind"] is engine


def test_plain_scoped_session_is_rebound_and_restored(tmp_path):
    app, engine = Flask(__name__), create_engine(f"sqlite:///{tmp_path}/real.sqlite3")
    session = scoped_session(sessionmaker(engine))
    JobKit(app, session=session)

    with isolate_app(lambda: app, tmp_path):
        assert session.get_bind().url != engine.url
    assert session.get_bind() is engine


def test_postgresql_model_needs_a_test_database_url(tmp_path, monkeypatch, postgresql):
    db = SQLAlchemy()
    table = db.Table("events", db.Column("words", TSVECTOR))

    def create_app():
        db.init_app(app := Flask(__name__))
        return app

    monkeypatch.delenv("TEST_DATABASE_URL", raising=False)
    with pytest.raises(ConfigurationError, match="Set TEST_DATABASE_URL"):
        isolate_app(create_app, tmp_path).__enter__()

    monkeypatch.setenv("TEST_DATABASE_URL", url := postgresql.create_database())
    with isolate_app(create_app, tmp_path) as app, app.app_context():
        assert db.session.execute(table.select()).all() == []
    postgresql.drop_database(url)
