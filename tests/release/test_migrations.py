"""The migrations make the declared schema, however they are run."""

import asyncio
import contextlib
import functools

import asyncpg
from sqlalchemy import text

from longturn.store import migrate, schema
from longturn.store.database import SCHEMA_VERSION, Database

CATALOGUE = """
SELECT concat_ws(' ', table_name, column_name, udt_name, is_nullable, collation_name,
    column_default)
FROM information_schema.columns WHERE table_schema = 'longturn'
UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'longturn'
UNION ALL SELECT conrelid::regclass || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
WHERE connamespace = 'longturn'::regnamespace
"""


async def fetch(url, statement):
    """Through a `Database`, which first migrates whatever is behind."""
    with contextlib.closing(Database(url)) as database:
        return [tuple(row) for row in await database.fetch(statement)]


async def catalogue(url):
    return {line for (line,) in await fetch(url, CATALOGUE) if "alembic_version" not in line}


async def test_replayed_migrations_equal_the_declared_schema(database_url, postgres_server):
    with postgres_server.database() as declared:
        async with migrate.engine(functools.partial(asyncpg.connect, declared)).begin() as made:
            await made.execute(text("CREATE SCHEMA longturn"))
            await made.run_sync(schema.metadata.create_all)
            await made.execute(text(f"INSERT INTO longturn.format VALUES ({SCHEMA_VERSION}, 1)"))

        assert await catalogue(database_url) == await catalogue(declared)


async def test_racing_migrations_all_succeed_and_apply_once(database_url):
    versions = "SELECT version FROM longturn.format"

    seen = await asyncio.gather(*(fetch(database_url, versions) for _ in range(6)))

    assert seen == [[(SCHEMA_VERSION,)]] * 6
