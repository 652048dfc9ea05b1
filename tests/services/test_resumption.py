"""A reply that is cut at `max_tokens` is continued, and not bought again."""

import asyncio

import pytest

from longturn.core import limits
from longturn_simulator import Call, Cut, HttpError, Pause, Reply, Thinking
from tests.services.agents import agent, charging
from tests.support.waiting import until

FIRST_LIMIT = 16_000  # at low effort


def words(tokens):
    return "abc " * tokens


def long_reply(*more):
    """It is cut inside its second call, after a whole one."""
    calls = Call("charge", {"amount": 1}), Call("charge", {"amount": 2, "card": words(5_000)})
    return Reply(Thinking("Hm."), words(15_000), *calls, *more)


@pytest.fixture
async def ledger(stack):
    charge, ledger = charging(approval=False, sequential=True)
    await stack.start(agent(charge, effort="low"), [long_reply()])
    return ledger


async def test_a_cut_reply_is_paid_for_once_and_its_calls_run_only_when_it_is_whole(stack, ledger):
    job = await stack.run()

    types = [event["type"] for event in await stack.events(job["id"])]
    assert types[1:6] == [
        *("turn.started", "turn.retried"),
        "turn.started",
        "turn.completed",
        "tool.requested",
    ]
    whole, _ = await stack.events(job["id"], "turn.completed")
    assert [b["type"] for b in whole["content"]] == ["thinking", "text", "tool_use", "tool_use"]
    assert (ledger, job["turns"], job["progress"]["errors"]) == ([1, 2], 2, 0)
    assert 20_000 < job["usage"]["output_tokens"] < 20_100


async def test_a_continuation_outlasts_a_broken_stream_and_a_message_waits_for_it(stack, ledger):
    sent = asyncio.Event()
    stack.model.inject(Reply(Pause(sent), *long_reply().blocks), Cut(after=3))
    job_id = await stack.submit()
    await until(lambda: stack.model.requests)
    await stack.post(f"/v1/jobs/{job_id}/messages", text="And another thing.")
    sent.set()

    await stack.at_rest(job_id)

    _, broken, resumed, last = stack.model.requests
    assert broken.body["resumption"] == resumed.body["resumption"] != {"type": "enabled"}
    assert (last.last_text, ledger) == ("And another thing.", [1, 2])


async def test_a_job_that_ran_out_of_money_in_between_goes_on_from_the_cut(stack, ledger):
    job = await stack.run(budget_usd=0.5, status="failed")
    assert ledger == []
    await stack.runner.stop()
    await stack.add_runner()

    await stack.post(f"/v1/jobs/{job['id']}/retry", budget_usd=9)

    assert (await stack.at_rest(job["id"]))["usage"]["output_tokens"] < 20_100
    assert ledger == [1, 2]


async def test_if_its_token_is_refused_the_turn_begins_again_with_more_room(stack, ledger):
    stack.model.inject(long_reply(), HttpError(400, message="resumption.token: has expired"))

    job = await stack.run()

    causes = [each["cause"] for each in await stack.events(job["id"], "turn.retried")]
    assert (causes, ledger) == (["max_tokens", "resumption_refused"], [1, 2])
    again = stack.model.requests[2].body
    assert (again["resumption"], again["max_tokens"]) == ({"type": "enabled"}, 2 * FIRST_LIMIT)


async def test_a_reply_that_never_ends_fails_its_job(stack, ledger, monkeypatch):
    monkeypatch.setattr(limits, "RESUMPTIONS", 1)
    stack.model.script = [Reply(Call("charge", {"amount": 1}), words(50_000))]

    job = await stack.run(status="failed")

    assert (job["error"]["code"], ledger) == ("max_tokens", [])
    await stack.still_answers(job["id"])


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-fable-5"])
async def test_where_it_is_not_offered_the_turn_is_bought_again(stack, ledger, model):
    if model == "claude-fable-5":
        refusal = "resumption: Extra inputs are not permitted"
        stack.model.inject(HttpError(400, message=refusal, headers={"retry-after-ms": "1"}))

    job = await stack.run(model=model)

    assert (ledger, job["usage"]["output_tokens"] > 20_000 + FIRST_LIMIT) == ([1, 2], True)
    assert "resumption" not in stack.model.requests[-1].body


async def test_a_reply_is_continued_even_if_its_turn_had_overflowed_before(stack, ledger):
    stack.model.script = lambda asked: (
        "A summary." if asked.compacting else "Done." if ledger[1:] else long_reply()
    )
    too_long = HttpError(400, message="prompt is too long: 2000000 tokens > 1000000 maximum")
    stack.model.inject(Reply(Call("recall", {"query": "Go"})), too_long)

    job = await stack.run()

    started = await stack.events(job["id"], "turn.started")
    assert (sum(each.get("resuming", False) for each in started), ledger) == (1, [1, 2])
