"""The same loop as a Restate workflow, with the model and each tool as a journalled step."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator

import aiohttp
import hypercorn.asyncio
import restate

from benchmarks.speed import with_nothing

agent = restate.Workflow("agent")


@agent.main("run")
async def converse(ctx: restate.WorkflowContext, task: str) -> None:
    await with_nothing.converse(
        task,
        lambda messages: ctx.run_typed("ask", with_nothing.ask, messages=messages),
        lambda call: ctx.run_typed("use", with_nothing.use, call=call),
    )


@contextlib.asynccontextmanager
async def started(address: str) -> AsyncIterator[with_nothing.Run]:
    """`address` is the ports of the server's ingress and admin API, and of this worker."""
    ingress, admin, own = (f"http://127.0.0.1:{port}" for port in address.split(","))
    settings = {"bind": own.removeprefix("http://"), "errorlog": os.devnull}
    # Its defaults would end the server's connection after 1,000 invocations, and limit it to 100.
    settings |= {"keep_alive_max_requests": 10**9, "h2_max_concurrent_streams": 10**6}
    config = hypercorn.Config.from_mapping(settings)
    serving = asyncio.create_task(hypercorn.asyncio.serve(restate.app([agent]), config))
    unlimited = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
    async with aiohttp.ClientSession(**unlimited) as http:
        while not serving.done():
            with contextlib.suppress(aiohttp.ClientError):
                (await http.post(f"{admin}/deployments", json={"uri": own})).release()
                if "agent" in await (await http.get(f"{ingress}/restate/health")).text():
                    break
            await asyncio.sleep(0.2)

        async def run(job_id: str, task: str, resume: bool) -> None:
            attach = f"{ingress}/restate/workflow/agent/{job_id}/attach"
            begin = f"{ingress}/agent/{job_id}/run"
            async with http.get(attach) if resume else http.post(begin, json=task) as reply:
                assert reply.ok, await reply.text()

        yield run
