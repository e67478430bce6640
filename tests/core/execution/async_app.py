"""The sample app with an `AsyncSession`, and async jobs for worker processes."""

import asyncio
import json
import os
import threading
import time

from flask import Flask
from sqlalchemy import make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from jobkit import Job, JobKit
from tests import sample
from tests.sample import Item, db, get_instance_directory, record_event
from tests.sample.jobs.basic import EventJob

ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}


def create_app(config=None):
    config = json.loads(os.environ["SAMPLE_CONFIG"]) if config is None else config
    app = Flask(sample.__name__, instance_path=config["INSTANCE_PATH"])
    app.config.update(config)
    url = make_url(config["SQLALCHEMY_DATABASE_URI"])
    backend = url.get_backend_name().replace("mariadb", "mysql")
    driver = config.get("ASYNC_DRIVER") or ASYNC_DRIVERS[backend]
    app.async_engine = create_async_engine(
        url.set(drivername=f"{backend}+{driver}"), **config.get("ASYNC_ENGINE_OPTIONS", {})
    )
    JobKit(app, async_session=async_sessionmaker(app.async_engine))
    db.init_app(app)
    return app


async def wait_at_barrier():
    while not (get_instance_directory() / "barrier.released").exists():
        await asyncio.sleep(0.1)


class WaitJob(Job):
    async def perform(self, key=None):
        record_event("start", key, thread_count=threading.active_count())
        try:
            await wait_at_barrier()
        finally:
            record_event("exit", key)


class CountJob(Job):
    async def perform(self):
        async def count(step):
            record_event("start", step.cursor, resumed=step.resumed)
            while not (get_instance_directory() / "barrier.released").exists():
                await asyncio.sleep(0.2)
                step.advance()

        await self.step(count, start=0)


class BlockLoopJob(Job):
    timeout = 0.2

    async def perform(self):
        time.sleep(600)


class LockRowJob(Job):
    """It holds a row lock and a connection across an await."""

    async def perform(self, account, seconds):
        db.session.execute(text("UPDATE account SET balance = balance + 1"))
        await asyncio.sleep(seconds)
        db.session.commit()
        EventJob.perform_later(account.id)


class SlowQueryJob(Job):
    timeout = 0.3

    async def perform(self):
        db.session.execute(text("SELECT pg_sleep(600)"))


class SessionJob(Job):
    keep_result = True

    async def perform(self, account, end):
        assert account in self.session
        self.session.add(Item(number=account.id))
        await self.session.flush()
        EventJob.perform_later(end)
        if end == "raise":
            raise KeyError
        if end in ("commit", "rollback"):
            await getattr(self.session, end)()


class TransactionalSessionJob(SessionJob):
    transactional = True
