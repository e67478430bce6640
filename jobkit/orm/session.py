"""The app's scoped session, whether Flask-SQLAlchemy's or a plain one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, scoped_session

from jobkit.errors import ConfigurationError, TransactionError
from jobkit.orm.connections import (
    begins_before_reads,
    get_sqlite_transaction,
    restart_with_write_lock,
    suspend_sqlite_transaction,
)
from jobkit.orm.listeners import prepare_job_connection
from jobkit.orm.transactions import Transaction
from jobkit.utils.coroutines import thread_state

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession

current_async_session: ContextVar[AsyncSession | None] = ContextVar(
    "jobkit.async_session", default=None
)
#: For an async engine, the app's synchronous engine on the same database.
engine_aliases: WeakKeyDictionary[Engine, Engine] = WeakKeyDictionary()


class AppSession:
    """Accesses the current scope's session. Its predicates never create one."""

    has_async_session = False
    async_engines: Sequence[Engine] = ()

    def __init__(
        self, scoped: scoped_session[Any] | None, engines: dict[str | None, Engine] | None = None
    ) -> None:
        self._scoped = scoped
        self.is_missing = scoped is None
        self._exists: Callable[[], bool] = scoped.registry.has if scoped else bool
        # Flask-SQLAlchemy gives each app context its own session. A plain one is per thread.
        self.is_thread_scoped = scoped is not None and engines is None
        #: By bind key. The default engine's is None.
        self.engines = _get_bound_engines(scoped) if scoped and engines is None else engines or {}
        self.engine = self.engines.get(None)

    def get(self) -> Session:
        if self._scoped is None:
            raise build_missing_session_error("This")
        session: Session = self._scoped()
        return session

    def find(self) -> Session | None:
        """The current session, if it exists."""
        try:
            return self.get() if self._exists() else None
        except RuntimeError:  # Flask-SQLAlchemy has no session outside an app context.
            return None

    def get_transaction(self) -> Transaction | None:
        session = self.find()
        return None if session is None else Transaction.of(session)

    def is_open(self) -> bool:
        """Whether there is a transaction at all. Even a SELECT may have written, by a function."""
        return (session := self.find()) is not None and session.in_transaction()

    def get_write_transaction(self) -> Transaction | None:
        """The open transaction, if it has writes, row locks or an explicit `begin()`."""
        transaction = self.get_transaction()
        return transaction if transaction and transaction.has_pending_writes() else None

    def get_uncommitted_changes(self) -> list[str]:
        """Name the models or tables with uncommitted changes. Locks and `begin()` do not count."""
        transaction = self.get_transaction()
        return transaction.get_uncommitted_changes() if transaction else []

    def connection(self, engine: Engine | None = None) -> Connection:
        """The session's connection for a write to `engine` or the default. It does not flush."""
        session, engine = self.get(), engine or self.engine
        assert engine
        transaction = Transaction.of(session)
        connection = self._connect(transaction, engine)
        if begins_before_reads(connection) and not (
            transaction.has_pending_writes() or transaction.is_external()
        ):
            restart_with_write_lock(connection)  # Another commit may have invalidated its snapshot.
        return connection

    def _connect(self, transaction: Transaction, engine: Engine) -> Connection:
        # An app that selects a tenant by `execution_options` binds a copy of the engine.
        session = transaction.session
        bind: Engine | Connection | None = None
        for connection in transaction.get_write_connections():
            if is_same_engine(connection, engine):
                if len(transaction.scopes) == 1:  # Or else the session may have to send SAVEPOINT.
                    return connection
                bind = connection.engine
        if bind is None:
            bind = transaction.find_default_bind()
            bind = bind if bind and is_same_engine(bind, engine) else engine
        if transaction.is_savepoint_ended():
            # The session rejects SQL until it has closed the savepoint; the parent accepts it.
            savepoint = session.get_nested_transaction()
            if savepoint and savepoint.parent:
                return savepoint.parent.connection(None, bind=bind)
        return session.connection(bind_arguments={"bind": bind})

    def get_written_engines(self) -> list[Engine]:
        """The engines that have uncommitted writes or locks, or will have after a flush."""
        session = self.get()
        transaction = Transaction.of(session)
        engines = [connection.engine for connection in transaction.get_write_connections()]
        if len(self.engines) > 1:
            models = dict.fromkeys(map(type, transaction.get_unflushed_records()))
            engines += (session.get_bind(model).engine for model in models)
        return engines

    def call_without_sqlite_locks[*A, T](self, function: Callable[[*A], T], *arguments: *A) -> T:
        """Let `function` write on another connection. The session has no write transaction."""
        transaction = self.get_transaction()
        readers = transaction and [*filter(get_sqlite_transaction, transaction.connections)]
        if not (transaction and readers) or transaction.is_external():
            return function(*arguments)
        with ExitStack() as stack:
            for connection in readers:
                stack.enter_context(suspend_sqlite_transaction(connection))
            return function(*arguments)

    def open_async_session(self) -> AbstractContextManager[None]:
        """Give the current async job its `AsyncSession`, if the app has configured one."""
        return nullcontext()

    def commit(self) -> None:
        if self._exists():
            self.get().commit()

    def discard(self) -> None:
        """Roll back a failed job's writes, or invalidate the session if its connection is dead."""
        if (session := self.find()) is not None:
            Transaction.of(session).lost_labels = []
            try:
                session.rollback()
            except Exception:
                session.invalidate()

    @contextmanager
    def forbid_transaction_end(self) -> Iterator[None]:
        """Prevent a transactional job from ending its transaction."""
        if self._scoped is None:
            yield
            return
        session = self.get()
        if not session.in_transaction():
            session.begin()
        transaction = Transaction.of(session)
        transaction.is_job_owned, transaction.was_ended_by_job = True, False
        try:
            with self.forbid_autocommit():
                yield
        finally:
            transaction.is_job_owned = False
        if transaction.was_ended_by_job:
            raise TransactionError(
                "A transactional job or a workflow must not call rollback() or close(). "
                "Raise an error to undo its work, or use begin_nested() to undo a part."
            )

    @contextmanager
    def forbid_autocommit(self) -> Iterator[None]:
        """Make the session's writes atomic, even on an engine in autocommit mode."""
        if self._scoped is None:
            yield
            return
        transaction = Transaction.of(self.get())
        previous, transaction.forbids_autocommit = transaction.forbids_autocommit, True
        try:
            restarts = [prepare_job_connection(transaction, c) for c in transaction.connections]
            if any(restarts) and not transaction.get_unflushed_records():
                transaction.session.expire_all()  # The records are older than the new snapshot.
            yield
        finally:
            transaction.forbids_autocommit = previous

    @contextmanager
    def enter_with_new_session(self, app_context: AbstractContextManager[object]) -> Iterator[None]:
        """Enter an app context with a new plain session, which its coroutines get too."""
        try:
            has_caller_session = self._exists()
        except RuntimeError, LookupError:  # It is scoped by app context, and there is none.
            has_caller_session = False
        # Replace the caller's session first, or the context's teardown would remove it.
        with (
            self.override_session() if has_caller_session else nullcontext(),
            app_context,
            self.override_session(),
        ):
            previous = thread_state.set(partial(self.override_session, self.get()))
            try:
                yield
            finally:
                thread_state.reset(previous)

    @contextmanager
    def override_session(self, session: Session | None = None) -> Iterator[None]:
        """Temporarily replace this thread's plain session with `session`, or with a new one."""
        assert self._scoped
        registry = self._scoped.registry
        previous_session = registry() if registry.has() else None
        registry.set(session) if session else registry.clear()
        try:
            yield
        finally:
            registry.clear() if session else self._scoped.remove()
            if previous_session:
                registry.set(previous_session)

    def create_thread_state(self) -> Callable[[], AbstractContextManager[None]]:
        """Return a context in which one task has its own plain session on a shared thread."""
        assert self._scoped
        registry, task_session = self._scoped.registry, None

        def swap_session(session: Session | None) -> Session | None:
            with suppress(RuntimeError, LookupError):  # It is scoped by app context.
                previous_session = registry() if registry.has() else None
                registry.set(session) if session else registry.clear()
                return previous_session
            return None

        @contextmanager
        def enter_thread_state() -> Iterator[None]:
            nonlocal task_session
            outer_session = swap_session(task_session)
            try:
                yield
            finally:
                task_session = swap_session(outer_session)

        return enter_thread_state

    def disconnect(self) -> None:
        """Close idle connections, so that a forked child shares none."""
        for engine in self.engines.values():
            engine.dispose()


def build_missing_session_error(required_by: str) -> ConfigurationError:
    return ConfigurationError(
        f"{required_by} needs the app's database session. Set up Flask-SQLAlchemy, "
        "or pass a scoped_session as JobKit(session=...)."
    )


def is_same_engine(bind: Engine | Connection, engine: Engine | None) -> bool:
    """Whether `bind` is `engine`, a connection of it, or a copy with other execution options."""
    if engine is None:
        return False
    pool = engine.engine.pool
    return bind.engine.pool is pool or engine_aliases.get(bind.engine, bind.engine).pool is pool


def _get_bound_engines(scoped: scoped_session[Any]) -> dict[str | None, Engine]:
    """A plain session has no bind keys, so an engine is named after its first model or table."""
    session: Session = scoped.session_factory()
    keys: dict[Engine, str | None] = {}
    with suppress(UnboundExecutionError):
        keys[session.get_bind().engine] = None
    for target, bind in session.binds.items():
        keys.setdefault(bind.engine, getattr(target, "__name__", None) or str(target))
    return {key: engine for engine, key in keys.items()}
