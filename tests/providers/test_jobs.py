"""Whole jobs through each provider's client, on every model that the provider has."""

import asyncio

import pytest

from longturn.core.model.cache import TIMINGS, Timing
from longturn.engine.models import TABLE
from longturn_simulator import Call, Reply, Thinking
from tests.providers import front_ends
from tests.services.agents import add, agent

BETA = "context-management-2025-06-27"
MODELS = {
    "federation": ["claude-fable-5", "claude-haiku-4-5"],  # `test_models.py` runs the others
    "bedrock": [*front_ends.CURRENT, *front_ends.Bedrock.OLD.values()],
    "mantle": sorted(front_ends.Mantle.MODELS),
    "vertex": sorted(model.partition("@")[0] for model in front_ends.Vertex.MODELS),
    "foundry": sorted(front_ends.Foundry.DEPLOYMENTS),
}


def script(request):
    if request.compacting:
        return "It came to 3."
    if request.summary:
        return f"Done. {request.summary}"
    return Reply(Thinking("Hm."), Call("add", {"a": 1, "b": 2}), usage={"input_tokens": 450_000})


@pytest.mark.parametrize("account", MODELS)
async def test_a_job_with_a_call_and_a_compaction_completes(stack, sign_in, account):
    stack.model.script = script
    front_end = await sign_in(account, stack.model)
    names = MODELS[account]
    await stack.add_gateway()
    await stack.add_runner(api_key=None)
    await stack.add_executor(*(agent(add, name=name, model=name, betas=[BETA]) for name in names))

    jobs = await asyncio.gather(*(stack.run(name, "Add up.") for name in names))

    for name, job in zip(names, jobs, strict=True):
        assert (job["output"], job["progress"]["errors"]) == ("Done. It came to 3.", 0), name
        assert job["cost_usd"] > 0
        assert not await stack.events(job["id"], "turn.retried"), name
        (compacted,) = await stack.events(job["id"], "context.compacted")
        by_the_api = TABLE[name].capabilities.compaction and account not in ("bedrock", "mantle")
        assert bool(compacted["content"]) == by_the_api, name
    assert (len(front_end.seen), front_end.refused) == (3 * len(names), [])
    assert all(BETA in request.headers["anthropic-beta"] for request in stack.model.requests)


@pytest.mark.parametrize("account", ["bedrock", "mantle", "vertex"])
async def test_a_wait_is_kept_warm_and_a_cut_reply_goes_on(stack, sign_in, account, monkeypatch):
    monkeypatch.setitem(TIMINGS, "5m", Timing(0.2, 300))
    stack.model.script = [Reply("abc " * 17_000, Call("ask_user", {"question": "Well?"}))]
    await sign_in(account, stack.model)
    await stack.add_gateway()
    await stack.add_runner(api_key=None)
    await stack.add_executor(agent(effort="low"))

    job = await stack.run(input="Be thorough. " * 500, status="waiting")

    assert (await stack.seen(job["id"], "cache.refreshed"))[0]["usage"]["cache_read_input_tokens"]
    assert job["usage"]["output_tokens"] < 17_100
