"""Refreshes of the prompt cache, through the real services, with lifetimes of a moment."""

import asyncio

import pytest

from longturn import Agent
from longturn.core.model.cache import TIMINGS, Timing
from longturn_simulator import Call, Pause, Reply
from tests.notifier.steps import query
from tests.support.waiting import until

AGENT = Agent(name="agent", instructions="Be thorough. " * 500, sleep=True)
ASKS = Reply(Call("ask_user", {"question": "Well?"}))


@pytest.fixture(autouse=True)
def brief_lifetime(monkeypatch):
    monkeypatch.setitem(TIMINGS, "5m", Timing(0.2, 300))


async def no_timer_is_left(stack):
    async def gone():
        return not await query(stack, "SELECT FROM longturn.work WHERE kind = 'refresh'")

    await until(gone)


async def test_another_runner_keeps_a_wait_warm_and_the_job_is_charged_for_it(stack):
    await stack.start(AGENT, [ASKS])
    job = await stack.run(status="waiting", owner="ada")
    await stack.runner.stop()
    stack.model.refreshes.clear()
    await stack.add_runner()

    await until(lambda: stack.model.refreshes)
    await stack.seen(job["id"], "cache.refreshed")
    await stack.decide(job, "answer", text="Yes.")
    await stack.at_rest(job["id"])

    asked = {k: v for k, v in stack.model.requests[0].body.items() if k != "stream"}
    assert stack.model.refreshes[0].body == asked | {"max_tokens": 0}
    await stack.services[-1].stop()
    paid = await stack.events(job["id"], "turn.completed", "cache.refreshed")
    spent = [(await stack.job(job["id"]))["cost_usd"], (await stack.get("/v1/usage"))["cost_usd"]]
    assert spent == [pytest.approx(sum(each["cost_usd"] for each in paid))] * 2


async def test_a_long_turn_is_kept_warm_while_it_streams(stack):
    refreshed = asyncio.Event()
    await stack.start(AGENT, [Reply("Hm.", Pause(refreshed), "Done.")])
    job_id = await stack.submit()

    first, *_ = await stack.seen(job_id, "cache.refreshed")
    refreshed.set()

    assert first["usage"]["cache_read_input_tokens"] > 1_000
    assert (await stack.at_rest(job_id))["turns"] == 1


@pytest.mark.parametrize(
    ("agent", "reply", "options"),
    [
        (AGENT, Reply(Call("sleep", {"seconds": 86_400, "reason": "It would cost more."})), {}),
        (AGENT, ASKS, {"budget_usd": 0.001}),
        (AGENT, ASKS, {"model": "claude-haiku-4-5"}),
        (Agent(name="agent"), ASKS, {}),  # too short to be cached
    ],
)
async def test_no_refresh_is_sent_where_it_cannot_pay(stack, monkeypatch, agent, reply, options):
    monkeypatch.setitem(TIMINGS, "5m", Timing(1.5, 300))
    await stack.start(agent, [reply])
    job_id = await stack.submit(**options)
    await stack.seen(job_id, "turn.completed")

    await no_timer_is_left(stack)

    assert (await stack.events(job_id))[-1]["type"] != "cache.refreshed"


async def test_a_job_whose_prefix_others_keep_warm_refreshes_nothing(stack, monkeypatch):
    monkeypatch.setitem(TIMINGS, "5m", Timing(1.5, 300))
    await stack.start(AGENT, lambda request: ASKS if request.first_text == "Ask." else "Done.")
    await stack.run()
    job = await stack.run(input="Ask.", status="waiting")

    await no_timer_is_left(stack)

    assert (await stack.events(job["id"]))[-1]["type"] != "cache.refreshed"


async def test_refreshes_can_be_turned_off_and_a_hint_sets_the_lifetime(stack):
    await stack.start(AGENT.replace(cache="1h"), [ASKS], cache_refresh=False)

    await stack.run(status="waiting")

    assert stack.model.requests[0].body["cache_control"]["ttl"] == "1h"
    assert not await query(stack, "SELECT FROM longturn.work WHERE kind = 'refresh'")
