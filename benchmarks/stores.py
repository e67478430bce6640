"""An empty store for each trial, on servers that start when first needed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import redis

from benchmarks.plan import Store
from tests.support.proxy import DelayProxy
from tests.support.servers import MariaDB, Postgres, Redis, SqlServer


class Urls(NamedTuple):
    producer: str
    worker: str


class Stores(ExitStack):
    """The databases sync every commit. Redis keeps nothing on disk, which favours its peers."""

    @contextmanager
    def create_empty(self, store: Store, directory: Path) -> Iterator[Urls]:
        match store:
            case Store.SQLITE:
                url = f"sqlite:///{directory / 'queue.sqlite3'}"
                yield Urls(url, url)
            case Store.REDIS:
                with redis.Redis.from_url(self._redis.url) as client:
                    client.flushall()
                yield Urls(self._redis.url, self._redis.url)
            case Store.MARIADB:
                with _create_database(self._mariadb) as url:
                    yield Urls(url, url)
            case Store.POSTGRESQL:
                with _create_database(self._postgres) as url:
                    yield Urls(url, url)
            case Store.REMOTE_POSTGRESQL:
                with _create_database(self._postgres) as url:
                    yield Urls(url, self._proxy.url_for(url))

    @cached_property
    def _postgres(self) -> Postgres:
        return self.enter_context(Postgres())

    @cached_property
    def _mariadb(self) -> MariaDB:
        return self.enter_context(MariaDB())

    @cached_property
    def _redis(self) -> Redis:
        return self.enter_context(Redis(durable=False))

    @cached_property
    def _proxy(self) -> DelayProxy:
        return self.enter_context(DelayProxy(self._postgres.port, delay=0.001))


@contextmanager
def _create_database(server: SqlServer) -> Iterator[str]:
    url = server.create_database()
    try:
        yield url
    finally:
        server.drop_database(url)  # Otherwise vacuuming and purging would slow a later trial.
