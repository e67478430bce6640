"""Run by `jobkit db`, which passes a connection, or a URL for `--sql`."""

from alembic import context

from jobkit.store.schema import metadata, version

attributes = context.config.attributes
context.configure(
    connection=attributes.get("connection"),
    url=attributes.get("url"),
    target_metadata=metadata,
    version_table=version.name,
    literal_binds=context.is_offline_mode(),
)
with context.begin_transaction():
    context.run_migrations()
