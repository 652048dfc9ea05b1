"""A gateway that is told to stop."""

import asyncio

import asyncpg

from tests.processes.app import agent
from tests.processes.scene import IS_BLOCKING
from tests.support.waiting import until


async def test_on_sigterm_a_gateway_answers_a_request_that_it_has_read(
    stack, scene, deployment, database_url
):
    gateway = await deployment.add("gateway")
    await stack.add_executor(agent)
    stack.url = gateway.url

    async def has_stopped_listening():
        return await gateway.readiness() is None

    blocker = await asyncpg.connect(database_url)
    async with blocker.transaction():
        await blocker.execute("LOCK TABLE longturn.jobs IN EXCLUSIVE MODE")
        submitting = asyncio.create_task(stack.submit(input="think"))
        await until(lambda: blocker.fetchval(IS_BLOCKING))
        gateway.terminate()
        await until(has_stopped_listening)

    assert await submitting == await blocker.fetchval("SELECT id FROM longturn.jobs")
    assert await gateway.exited() == 0
    await blocker.close()
