"""Alembic's entry point. `longturn.store.migrate` supplies the connection and the transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table_schema="longturn"
)
context.run_migrations()
