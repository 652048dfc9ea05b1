"""A turn that nobody watches sends few deltas, and whoever then comes misses nothing."""

import asyncio
import json

import pytest

from longturn_agent_runner.turns import live
from longturn_gateway.streaming.heartbeats import Heartbeats
from longturn_simulator import Pause, Reply
from tests.services.agents import agent
from tests.services.test_steering import FIFTY_WORDS, read_text, watching
from tests.support.waiting import until


@pytest.fixture
async def unwatched(stack, monkeypatch):
    """The id of a job whose turn is known to be unwatched, and a way to let that turn go on."""
    attempts, go_on, never = [], asyncio.Event(), asyncio.Event()
    flush = live.LivePublisher.flush

    async def noting(self, attempt):
        attempts.append(attempt)
        await flush(self, attempt)

    monkeypatch.setattr(live.LivePublisher, "flush", noting)
    await stack.start(agent(), [Reply("One", Pause(go_on), "Two", Pause(never))])

    async def start(seconds):
        monkeypatch.setattr(live, "UNWATCHED_SECONDS", seconds)
        job_id = await stack.submit()
        await until(lambda: attempts and attempts[0].unwatched_until)
        return job_id, go_on

    return start


async def test_a_viewer_ends_the_lull_at_once(stack, unwatched):
    job_id, go_on = await unwatched(3_600)
    async with watching(stack, job_id) as stream:
        assert await read_text(stream, 3) == "One"
        go_on.set()
        assert await read_text(stream, 3) == "Two"


async def test_deltas_do_not_wait_for_a_heartbeat_that_is_slow(stack, unwatched, monkeypatch):
    job_id, go_on = await unwatched(0)

    async def never_ends(*_):
        go_on.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(Heartbeats, "send", never_ends)
    async with watching(stack, job_id) as stream:
        assert [await read_text(stream, 3) for _ in range(2)] == ["One", "Two"]


async def test_a_subscriber_on_the_bus_gets_what_was_running_back(stack, unwatched):
    job_id, go_on = await unwatched(0.5)
    client = await stack.nats()
    subscription = await client.subscribe(f"longturn.live.{job_id}")
    await client.flush()
    go_on.set()
    async for message in subscription.messages:
        if (heard := json.loads(message.data))["type"] == "delta" and heard["block"] == 1:
            break
    assert (heard["offset"], heard["text"]) == (0, "Two")


async def test_a_turn_that_is_read_slowly_ends_whole(stack, monkeypatch):
    monkeypatch.setattr(live, "READ_SLOWLY_FROM", 1)
    read_slowly, on_no_subscriber = asyncio.Event(), live.LivePublisher._on_no_subscriber

    async def noting(self, answer):
        await on_no_subscriber(self, answer)
        if any(attempt.reply.read_slowly for attempt in self._running.values()):
            read_slowly.set()

    monkeypatch.setattr(live.LivePublisher, "_on_no_subscriber", noting)
    await stack.start(agent(), [Reply("One", Pause(read_slowly), FIFTY_WORDS)])
    assert (await stack.run())["output"].endswith(FIFTY_WORDS)
