"""Every status, stream fault and stop reason of the Messages API."""

import asyncio

import pytest

from longturn.core import limits
from longturn_simulator import (
    Call,
    Cut,
    EndEarly,
    HttpError,
    Pause,
    Reply,
    Stall,
    StreamError,
    Thinking,
)
from tests.services.agents import add, agent, charging
from tests.support.waiting import until

WORDS = "one two three four five six"


def by_first_text(replies):
    """A script that answers each job's first request with the reply that its input names."""
    left = dict(replies)
    return lambda request: left.pop(request.first_text, "Recovered.")


async def test_a_passing_fault_is_retried_and_stores_one_turn_and_runs_no_tool(stack):
    charge, ledger = charging(approval=False)
    call = Call("charge", {"amount": 5})
    faults = {
        "api_error": HttpError(500),
        "timeout_error": HttpError(504),
        "conflict_error": HttpError(409),
        "overloaded_error": HttpError(529),
        "overloaded_error in a stream": Reply(WORDS, call, fault=StreamError(after=3)),
        "stream_cut": Reply(WORDS, call, fault=Cut(after=3)),
        "stream_cut after a whole call": Reply(call, fault=EndEarly(after=100)),
        "stalled": Reply(WORDS, call, fault=Stall(after=2)),
        "malformed_reply": Reply(Call("charge", '{"amount": 5')),
        "malformed_reply too deep": Reply(Call("charge", '{"a":' + "[" * 900 + "]" * 900 + "}")),
        "schema_enforcement_failed": Reply(call, stop_reason="schema_enforcement_failed"),
        "server_timeout": Reply(WORDS, stop_reason="server_timeout"),
        "tool_use with no call": Reply(WORDS, stop_reason="tool_use"),
    }
    await stack.start(agent(charge), by_first_text(faults), stall_seconds=4)

    jobs = await asyncio.gather(*(stack.run(input=name) for name in faults))

    for name, job in zip(faults, jobs, strict=True):
        retry = (await stack.events(job["id"], "turn.retried"))[0]
        assert (retry["cause"], job["output"], job["turns"]) == (name.split()[0], "Recovered.", 1)
        assert retry["wait"] > 0
        assert retry["request_id"]
    assert ledger == []


async def test_pings_are_not_a_stall(stack):
    await stack.start(agent(), [Reply("Wait", Pause(6, pings=True), "done.")], stall_seconds=3)

    job = await stack.run()

    assert not await stack.events(job["id"], "turn.retried")


async def test_what_cannot_pass_fails_the_job_and_retry_continues_it(stack):
    faults = {
        "invalid_request_error": HttpError(400, message="tools.0: no"),
        "not_found_error": HttpError(404, message="model: gone"),
        "refusal": Reply(WORDS, stop_reason="refusal"),
        "unknown_stop_reason": Reply(WORDS, stop_reason="bored"),
        "context_overflow": Reply(WORDS, stop_reason="model_context_window_exceeded"),
    }
    await stack.start(agent(), by_first_text(faults))

    for code, fault in faults.items():
        job = await stack.run(input=code, status="failed")
        assert (job["error"]["code"], job["turns"]) == (code, 0)
        assert job["error"]["request_id"]
        assert not isinstance(fault, HttpError) or job["error"]["message"] == fault.message

        assert (await stack.post(f"/v1/jobs/{job['id']}/retry"))["status"] != "failed"
        assert (await stack.at_rest(job["id"]))["output"] == "Recovered."


async def test_failures_that_keep_coming_are_bounded(stack):
    await stack.start(agent(), lambda _: HttpError(500, headers={"retry-after-ms": "1"}))

    job = await stack.run(status="failed")

    assert job["error"]["code"] == "api_error"
    assert len(await stack.events(job["id"], "turn.started")) == limits.TURN_FAILURES


async def test_a_reply_cut_by_max_tokens_is_retried_with_more_and_its_call_is_not_run(stack):
    charge, ledger = charging(approval=False)
    cut = Reply(Call("charge", '{"amount": 10'), stop_reason="max_tokens")
    await stack.start(agent(charge, effort="medium"), lambda _: cut)

    job = await stack.run(status="failed")

    assert [r.body["max_tokens"] for r in stack.model.requests] == [32_000, 64_000, 128_000]
    assert (job["error"]["code"], ledger) == ("max_tokens", [])
    assert job["usage"]["output_tokens"] > 0
    await stack.still_answers(job["id"])


async def test_a_refusal_tries_each_fallback_model_in_turn(stack):
    def script(request):
        return "Fine." if request.model == "claude-sonnet-5" else Reply("No", stop_reason="refusal")

    await stack.start(agent(fallback_models=["claude-opus-5", "claude-sonnet-5"]), script)

    job = await stack.run()

    models = [request.model for request in stack.model.requests]
    assert models == ["claude-fable-5", "claude-opus-5", "claude-sonnet-5"]
    assert job["turns"] == 1


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        ("api_key", HttpError(401)),
        ("billing", HttpError(402)),
        ("spend_limit", HttpError(429, error_code="enforced_spend_limit_reached")),
        ("spend_limit", HttpError(400, message="You have reached your specified usage limits.")),
    ],
)
async def test_a_fault_of_the_account_holds_jobs_and_clears_by_itself(stack, kind, error):
    asked = []
    await stack.start(agent(), lambda request: asked.append(request) or error)
    first = await stack.submit()
    await stack.seen(first, "turn.retried")
    others = [await stack.submit() for _ in range(30)]

    async def says_why():
        return kind in [blocker["kind"] for blocker in (await stack.job(others[-1]))["blocked_on"]]

    await until(says_why)
    assert len(asked) < 10
    assert (await stack.job(others[-1]))["progress"]["state"] == "stuck"

    stack.model.script = []
    for job_id in (first, *others):
        await stack.at_rest(job_id)


async def test_one_429_holds_every_runner_for_its_retry_after(stack):
    clock, asked = asyncio.get_running_loop().time, []

    def script(_):
        asked.append(clock())
        return "Fine." if len(asked) > 1 else HttpError(429, headers={"retry-after": "3"})

    await stack.start(agent(), script)
    await stack.add_runner()
    first = await stack.submit()
    await stack.seen(first, "turn.retried")

    await asyncio.gather(stack.at_rest(first), *(stack.run() for _ in range(10)))

    assert min(asked[1:]) - asked[0] >= 2.9


async def test_a_broken_thinking_signature_is_recovered_from_once(stack):
    mismatch = HttpError(400, message="messages.1.content.0: bound to a different conversation")
    await stack.start(agent(add), [Reply(Thinking("Hm."), Call("add", {"a": 1, "b": 1}))])
    stack.model.inject(mismatch)

    await stack.run()

    binding = stack.model.requests[-1].body["thinking"]["block_binding"]
    assert binding == {"prefix_mismatch_behavior": "drop_block"}


async def test_an_unreachable_api_is_waited_for(stack):
    await stack.start(agent())
    port = int(stack.model.url.rsplit(":", 1)[1])
    await stack.model.stop()
    job_id = await stack.submit()
    assert (await stack.seen(job_id, "turn.retried"))[0]["cause"] == "connection_error"

    await stack.model.start(port=port)

    await stack.at_rest(job_id)
