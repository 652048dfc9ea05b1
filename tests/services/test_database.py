"""The pool of connections to Postgres."""

import asyncio
import contextlib
import gc
import time

from longturn.store.database import Database


async def test_a_query_given_up_at_any_moment_of_connecting_logs_no_error(stack, database_url):
    with contextlib.closing(Database(database_url)) as database:
        await database.prepare()
        for moment in range(40):
            database.close()
            asking = asyncio.create_task(database.fetch("SELECT 1"))
            for _ in range(moment):
                await asyncio.sleep(0)  # one pass of the loop
                time.sleep(0.002)  # and a busy one, during which Postgres answers
            asking.cancel()
            await asyncio.wait([asking])
        assert await database.fetch("SELECT 1")
    gc.collect()
    assert stack.errors.records == []
