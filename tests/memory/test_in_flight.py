"""Each service works on no more bytes at once than its budget, and the rest waits or gets 503."""

import asyncio
import contextlib
import gzip
import json

import pytest

from longturn import tool
from longturn.core import limits
from longturn.core.limits import MIB
from longturn_agent_runner.result_reader import ResultReader
from longturn_gateway.http import routing, transfer
from longturn_gateway.streaming import heartbeats
from longturn_simulator import Call, Pause, Reply
from tests.notifier.receivers import Receiver, hang
from tests.notifier.steps import add_notifier, metrics
from tests.services.agents import agent, frames
from tests.support.waiting import until

LARGE = "x" * 600_000


def reaches(stack, service, figure, value, budget="in_flight"):
    async def reached():
        return (await metrics(stack, service))[f"longturn_memory_budget_{figure}", budget] == value

    return until(reached)


@contextlib.asynccontextmanager
async def stalled_upload(stack):
    """A client that sends the start of a large body, and so takes all that one request may."""
    reader, writer = await asyncio.open_connection(*stack.url.removeprefix("http://").split(":"))
    writer.write(
        b"POST /v1/jobs HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        b"Content-Length: 9000000\r\n\r\n" + b" " * 100_000
    )
    with contextlib.closing(writer):
        yield reader


async def test_a_full_gateway_refuses_large_requests_and_serves_small_ones(stack, monkeypatch):
    monkeypatch.setattr(routing, "BUDGET_WAIT_SECONDS", 0.01)
    await stack.start(agent(), in_flight_megabytes=1)
    stored = (await stack.run(input=LARGE))["id"]
    body = {"agent": "agent", "input": LARGE}
    zipped = {"Content-Encoding": "gzip", "Content-Type": "application/json"}

    async with stalled_upload(stack):
        await reaches(stack, stack.gateway, "used_bytes", MIB * 3 // 4)
        answers = [
            await stack.call("POST", "/v1/jobs", body),
            await stack.call(
                "POST", "/v1/jobs", data=gzip.compress(json.dumps(body).encode()), headers=zipped
            ),
            await stack.call("GET", f"/v1/jobs/{stored}/events"),
            await stack.call("GET", f"/v1/jobs/{stored}/events/1"),
        ]
        await stack.run()

    assert [(status, problem["code"]) for status, problem in answers] == [(503, "busy")] * 4
    await reaches(stack, stack.gateway, "used_bytes", 0)
    await stack.run(input=LARGE)


async def test_a_viewer_of_a_large_event_gets_heartbeats_until_there_is_room(stack, monkeypatch):
    monkeypatch.setattr(heartbeats, "LATE_SECONDS", 0.6)
    await stack.start(agent(), in_flight_megabytes=1)
    url = f"{stack.url}/v1/jobs/{(await stack.run(input=LARGE))['id']}/events"

    async with stalled_upload(stack):
        await reaches(stack, stack.gateway, "used_bytes", MIB * 3 // 4)
        response = await stack.http.get(url, headers={"Accept": "text/event-stream"})
        assert b"id: 1" not in await response.content.readuntil(b'"kind":"gateway_busy"')

    events = [data async for seq, _, data in frames(response) if seq]
    assert (events[0]["data"]["input"], events[-1]["type"]) == (LARGE, "job.completed")


async def test_a_client_that_stops_sending_loses_its_share(stack, monkeypatch):
    monkeypatch.setattr(transfer, "SLICE_SECONDS", 0.1)
    gateway = await stack.add_gateway()

    async with stalled_upload(stack) as answer:
        assert b" 400 " in await answer.readline()
        await reaches(stack, gateway, "used_bytes", 0)


async def test_a_body_of_too_many_values_is_refused_but_text_with_as_many_commas_is_not(stack):
    await stack.start(agent())
    block = {"type": "text", "text": "Go.", "more": [0] * limits.JSON_VALUES}

    status, problem = await stack.call("POST", "/v1/jobs", {"agent": "agent", "input": [block]})

    assert (status, problem["code"]) == (413, "too_large")
    await stack.submit(input='\\",' * limits.JSON_VALUES)


@pytest.mark.parametrize("short", ["runner", "executor"])
async def test_large_results_take_turns(stack, monkeypatch, short):
    @tool(effect="read")
    def dump(name: str) -> str:
        """Return much."""
        return name + LARGE

    async def read_later(*arguments):
        await proceed.wait()
        return await read(*arguments)

    proceed, read = asyncio.Event(), ResultReader.read
    monkeypatch.setattr(ResultReader, "read", read_later)
    stack.model.script = [Reply(*(Call("dump", {"name": name}) for name in "ab"))]
    budgets = {"runner": 64, "executor": 64, short: 1}
    await stack.add_gateway()
    services = {
        "runner": await stack.add_runner(in_flight_megabytes=budgets["runner"]),
        "executor": await stack.add_executor(agent(dump), in_flight_megabytes=budgets["executor"]),
    }

    job = await stack.submit()
    await reaches(stack, services[short], "waiting", 1)
    proceed.set()

    await stack.at_rest(job)
    stored = await stack.events(job, "tool.completed")
    assert sorted(data["content"] for data in stored) == ["a" + LARGE, "b" + LARGE]


async def test_turns_with_large_contexts_take_turns(stack):
    proceed = asyncio.Event()
    await stack.start(agent(), [Reply(Pause(proceed), "Done.")], context_megabytes=1)

    jobs = [await stack.submit(input=LARGE) for _ in range(2)]
    await reaches(stack, stack.runner, "waiting", 1, "contexts")
    jobs.append(await stack.submit())
    proceed.set()

    for job in jobs:
        await stack.at_rest(job)


async def test_a_target_that_hangs_keeps_only_its_message_of_a_large_event(stack):
    await stack.start(agent(), lambda _: Reply("x" * 2_000_000, usage={"output_tokens": 10}))
    notifier = await add_notifier(stack, in_flight_megabytes=2)
    async with Receiver() as slow, Receiver() as quick:
        await stack.run(notify=[slow.url("/hook", hang), quick.url()])

        await asyncio.gather(slow.got(), quick.got())
        await reaches(stack, notifier, "used_bytes", limits.BUS_MESSAGE_BYTES)
