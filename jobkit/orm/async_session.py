"""The `AsyncSession` of each async job, for `JobKit(async_session=...)`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Engine
from sqlalchemy.orm import Session, scoped_session

from jobkit.errors import TransactionError
from jobkit.orm.session import AppSession, current_async_session, engine_aliases
from jobkit.orm.transactions import Transaction

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import async_sessionmaker


class AsyncAppSession(AppSession):
    """In an async job, it uses the job's `AsyncSession`, unless only the scoped one has writes.

    The job runs in a greenlet, so the synchronous interface of the `AsyncSession` works in it.
    """

    has_async_session = True

    def __init__(
        self,
        factory: async_sessionmaker[Any],
        scoped: scoped_session[Any] | None,
        engines: dict[str | None, Engine] | None = None,
    ) -> None:
        super().__init__(scoped, engines)
        self._factory, self.is_missing = factory, False
        binds = [factory.kw.get("bind"), *(factory.kw.get("binds") or {}).values()]
        self.async_engines = [bind.sync_engine for bind in binds if bind]
        for async_engine in self.async_engines:
            for engine in self.engines.values():
                if _get_database(engine.url) == _get_database(async_engine.url):
                    engine_aliases.setdefault(async_engine, engine)

    @contextmanager
    def open_async_session(self) -> Iterator[None]:
        if current_async_session.get():
            yield
            return
        session = self._factory()
        with current_async_session.set(session), session.sync_session:
            yield

    def get(self) -> Session:
        return self._find_async() or super().get()

    def find(self) -> Session | None:
        return self._find_async() or self._find_scoped()

    def commit(self) -> None:
        if (session := self._find_async()) is None:
            super().commit()
        elif _has_writes(self._find_scoped()):
            raise TransactionError(
                "This job wrote with both self.session and the synchronous session, which cannot "
                "commit together. Use only one in a transactional job or a step."
            )
        else:
            session.commit()

    def discard(self) -> None:
        with current_async_session.set(None):
            super().discard()
        super().discard()

    @contextmanager
    def forbid_transaction_end(self) -> Iterator[None]:
        with ExitStack() as stack:
            if current_async_session.get():
                stack.enter_context(super().forbid_transaction_end())
            with current_async_session.set(None):
                stack.enter_context(super().forbid_transaction_end())
            yield

    def _find_scoped(self) -> Session | None:
        with current_async_session.set(None):
            return super().find()

    def _find_async(self) -> Session | None:
        if (async_session := current_async_session.get()) is None:
            return None
        session = async_session.sync_session
        return None if _has_writes(self._find_scoped()) and not _has_writes(session) else session


def _has_writes(session: Session | None) -> bool:
    if session is None or not (transaction := Transaction.of(session)).is_active():
        return False
    return bool(
        transaction.get_unflushed_records()
        or any(scope.write_connections or scope.pending for scope in transaction.scopes)
    )


def _get_database(url: URL) -> tuple[object, ...]:
    """The host is left out, because only one of two drivers may connect through a proxy."""
    backend = url.get_backend_name().replace("mariadb", "mysql")
    return backend, Path(url.database or "").resolve() if backend == "sqlite" else url.database
