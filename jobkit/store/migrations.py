"""Creating, checking and migrating jobkit's tables. Alembic is imported only to migrate."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from sqlalchemy import URL, Connection, insert, inspect, select

from jobkit.errors import ConfigurationError, SchemaError
from jobkit.store.connections import Store
from jobkit.store.schema import REVISION, metadata, version

if TYPE_CHECKING:
    from alembic.config import Config


def get_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(version.name):
        return None
    revision: str | None = connection.scalar(select(version.c.version_num))
    return revision


def get_stored_revision(store: Store) -> str | None:
    if (path := _get_database_file(store.url)) and not path.exists():
        return None  # Connecting would create it.
    with store.connect() as connection:
        return get_revision(connection)


def create_parent_directory(url: URL) -> None:
    if path := _get_database_file(url):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigurationError(f"Cannot create the directory of {path}: {error}") from error


def _get_database_file(url: URL) -> Path | None:
    is_file = url.get_backend_name() == "sqlite" and not url.query.get("uri")
    return Path(url.database) if is_file and url.database else None


def check_revision(store: Store) -> None:
    """Accept a newer revision: in a deploy, the migration runs while the old code is running."""
    revision = get_stored_revision(store)
    if revision is None or revision < REVISION:
        state = "are missing from" if revision is None else "are out of date in"
        raise SchemaError(f"jobkit's tables {state} {store}. Run `jobkit db upgrade`.")


def create_tables(connection: Connection) -> None:
    """Create the tables directly if there are none; otherwise migrate them."""
    revision = get_revision(connection)
    if revision is None:
        metadata.create_all(connection)
        connection.execute(insert(version), {"version_num": REVISION})
    elif revision < REVISION:
        upgrade_tables(connection)


def drop_tables(connection: Connection) -> None:
    metadata.drop_all(connection)


def upgrade_store(store: Store) -> None:
    """Migrate while other processes use the tables."""
    revision = get_stored_revision(store)
    # A transaction would hold its table locks until the last index is built.
    is_transactional = revision is None or not store.dialect.is_server
    with store.transaction() if is_transactional else store.connect() as connection:
        upgrade_tables(connection, is_transactional=is_transactional)


def upgrade_tables(connection: Connection, *, is_transactional: bool = True) -> None:
    from alembic import command

    if (get_revision(connection) or "") < REVISION:
        config = _build_config(connection=connection, is_transactional=is_transactional)
        command.upgrade(config, "head")


def downgrade_tables(connection: Connection, revision: str) -> None:
    from alembic import command

    with _translate_revision_errors(revision):
        command.downgrade(_build_config(connection=connection, is_transactional=True), revision)


def write_upgrade_sql(url: URL, start: str | None, output: TextIO) -> None:
    from alembic import command

    config = _build_config(url=url)
    config.output_buffer = output
    with _translate_revision_errors(start):
        command.upgrade(config, f"{start}:head" if start else "head", sql=True)


@contextmanager
def _translate_revision_errors(revision: str | None) -> Iterator[None]:
    from alembic.util import CommandError

    try:
        yield
    except CommandError as error:
        raise ConfigurationError(
            f"Cannot use the revision {revision!r}: {error}. The latest is {REVISION}."
        ) from error


def _build_config(**attributes: object) -> Config:
    from alembic.config import Config

    package = Path(__file__).parent.parent
    # The revisions are inside the package in a wheel, and beside it in a checkout.
    directory = next(filter(Path.is_dir, (package / "migrations", package.parent / "migrations")))
    config = Config(attributes=attributes)
    config.set_main_option("script_location", str(directory).replace("%", "%%"))
    return config
