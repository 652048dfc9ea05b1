"""A turn's request travels while its start is committed, and is complete only after that."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from longturn_agent_runner.model.client import ModelClient
from longturn_agent_runner.model.providers.anthropic import ClaudeApi
from longturn_agent_runner.model.request import Request
from longturn_agent_runner.model.stream import Reply as Received
from longturn_simulator import Call, Reply
from tests.services.agents import Gate, agent
from tests.support.postgres import connected
from tests.support.waiting import until

BLOCKED = "FROM pg_stat_activity WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"


async def test_the_api_gets_the_last_byte_only_once_the_turn_is_stored():
    body, stored, seen = b'{"model":"m"}', asyncio.Event(), []

    async def receive(request):
        seen.append((request.content_length, await request.content.readany()))
        stored.set()
        seen.append(await request.content.read())
        return web.Response(status=400)

    async with RawTestServer(receive) as server:
        client = ModelClient(ClaudeApi.simulated("dummy", str(server.make_url("/")), 1), 600)
        await client.stream(Request(body, (), 60, stored), Received(), lambda *_: None)
        await client.close()

    assert seen == [(len(body), body[:-1]), b"}"]


@pytest.mark.parametrize("commit", ["is slow", "fails"])
async def test_the_model_is_asked_once_and_not_before_the_commit(stack, database_url, commit):
    gate = Gate(effect="read")
    await stack.start(agent(gate.tool), [Reply(Call("slow"))])
    job = await stack.submit()
    await until(lambda: gate.entered)

    async with connected(database_url) as rival, rival.transaction():
        await rival.execute("SELECT FROM longturn.jobs FOR UPDATE")
        gate.open.set()

        async def blocked():
            await rival.execute("SELECT pg_stat_clear_snapshot()")
            return await rival.fetchval(f"SELECT pid {BLOCKED}")

        pid = await until(blocked)
        await stack.job(job)  # a round trip, in which a whole request would have arrived
        assert len(stack.model.requests) == 1
        if commit == "fails":
            await rival.execute("SELECT pg_terminate_backend($1)", pid)

    assert (await stack.at_rest(job))["turns"] == len(stack.model.requests) == 2
    assert not await stack.events(job, "turn.retried")
